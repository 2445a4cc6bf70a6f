#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace quire::server {

// A value deep in a request's body, with the path that errors call it by. Null stands for absent.
// Whatever finds the wrong type throws a ShapeError.
class JsonNode {
 public:
  JsonNode(const Json* value, std::string path);

  const std::string& path() const { return path_; }
  bool present() const { return value_ != nullptr; }
  bool is_text() const;
  bool is_list() const;

  JsonNode operator[](std::string_view key) const;
  void for_each(const std::function<void(const JsonNode&)>& visit) const;

  const std::string& text() const;
  bool boolean() const;
  const Json& object() const;

  std::string text_or(std::string_view fallback) const;
  std::string json_or(std::string_view fallback) const;  // The value as compact JSON text.

  // Refuses a text that names something unbuilt, such as a type of content.
  [[noreturn]] void refuse(std::string_view supported) const;

 private:
  void expect(bool holds, std::string_view what) const;

  const Json* value_;
  std::string path_;
};

// Compact text, if `text` spells a JSON object.
std::optional<std::string> as_json_object(std::string_view text);

}  // namespace quire::server
