#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quire::cli {

struct Message {
  std::string role;
  std::string content;
};

struct ModelCard {
  std::string name;
  std::string root;  // The folder or repository that it was loaded from, or else its name again.
};

// The server's own words, from the body of a refusal or from an event that reports a failure.
std::string error_message(std::string_view body);

// A client of any server with the OpenAI API. Faults are thrown as an Error.
struct ApiClient {
  struct Listener {
    std::function<void(std::string_view)> on_text;
    std::function<bool()> cancelled;
  };

  std::string url = "http://localhost:8000/v1";
  std::string api_key;
  std::vector<std::string> headers;
  bool verify_server = true;
  std::string model;
  std::optional<int> max_tokens;
  bool counts_tokens = false;

  std::optional<ModelCard> first_card() const;
  std::string first_model() const;

  // Both stream a reply, and return its length in tokens if `counts_tokens` is set.
  int chat(const std::vector<Message>& messages, const Listener& listener) const;
  int complete(const std::string& prompt, const Listener& listener) const;
};

}  // namespace quire::cli
