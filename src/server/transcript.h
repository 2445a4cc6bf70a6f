#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"

namespace quire::server {

// A conversation that is gathered piece by piece, from a protocol that has no chat messages. Each
// piece joins the last message if that has its role.
class Transcript {
 public:
  struct Part {
    std::string text;
    std::string image_field;  // If set, this is an image, and the text is its URL. For errors.
  };

  // Starts a message even if the last has the same role.
  void start(std::string_view role);

  void add(std::string_view role, Part part);
  void add_text(std::string_view role, std::string text) { add(role, {std::move(text)}); }
  void add_reasoning(std::string_view text);
  // `arguments` is the text of a JSON object.
  void add_call(std::string id, std::string name, std::string arguments);
  void add_result(std::string call_id, std::vector<Part> parts);

  void append(const Transcript& later);

  std::vector<std::string> image_fields() const;
  void name_images(std::string_view field);

  bool empty() const { return messages_.empty(); }
  // Whether it ends in text of the assistant's, which the model could go on with.
  bool ends_in_answer() const;
  // The memory that it takes, near enough.
  size_t bytes() const;

  // In the form of chat completions. Throws a RequestError if that would take too much memory.
  Json messages() const;

 private:
  struct Call {
    std::string id;
    std::string name;
    std::string arguments;
  };

  struct Message {
    std::string role;
    std::vector<Part> parts;
    std::string reasoning;
    std::vector<Call> calls;
    std::string call_id;  // Of the call that a tool's message answers.
  };

  Message& message_of(std::string_view role);
  void count(size_t pieces, size_t text_bytes);

  std::vector<Message> messages_;
  size_t pieces_ = 0;
  size_t text_bytes_ = 0;
};

}  // namespace quire::server
