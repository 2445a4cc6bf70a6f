#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/ids.h"

namespace quire::server {

// Appends JSON to a string with no document in between, since a stream writes some for each token.
// It finds its place from the end of the string, so it can go on from a prefix that was saved.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& out) : out_(out) {}

  void value(std::nullptr_t) { literal("null"); }
  void value(std::string_view text);  // Bytes that are not UTF-8 become U+FFFD.
  void value(double number);          // It is finite.
  void value(TokenId token) { integer(raw(token)); }

  template <std::integral T>
  void value(T number) {
    if constexpr (std::same_as<T, bool>) {
      literal(number ? "true" : "false");
    } else {
      integer(static_cast<int64_t>(number));
    }
  }

  template <typename T>
  void value(const std::optional<T>& maybe) {
    maybe ? value(*maybe) : value(nullptr);
  }

  template <typename T>
  void value(const std::vector<T>& all) {
    array([&] {
      for (const T& each : all) value(each);
    });
  }

  // A value that is JSON text already.
  void literal(std::string_view text);

  JsonWriter& key(std::string_view name);

  template <typename T>
  void member(std::string_view name, const T& content) {
    key(name).value(content);
  }

  void object(std::invocable auto write_members) {
    literal("{");
    write_members();
    out_ += '}';
  }

  void array(std::invocable auto write_elements) {
    literal("[");
    write_elements();
    out_ += ']';
  }

 private:
  void integer(int64_t number);

  std::string& out_;
};

// The text of an object, whose members are written by `write_members(JsonWriter&)`.
std::string json_object(std::invocable<JsonWriter&> auto write_members) {
  std::string text;
  JsonWriter json(text);
  json.object([&] { write_members(json); });
  return text;
}

}  // namespace quire::server
