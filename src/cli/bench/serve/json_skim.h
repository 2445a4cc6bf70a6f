#pragma once

// Finds the members of JSON text without building or copying anything, several times faster than
// a parser. It checks only the punctuation that it relies on.

#include <concepts>
#include <string_view>

namespace quire::cli::bench::skim {

inline void skip_space(std::string_view& text) {
  while (!text.empty() && static_cast<unsigned char>(text.front()) <= ' ') text.remove_prefix(1);
}

// Whether `mark` came next.
inline bool take_mark(std::string_view& text, char mark) {
  skip_space(text);
  if (!text.starts_with(mark)) return false;
  text.remove_prefix(1);
  return true;
}

// The text of the next value, or key. Empty if there is none.
inline std::string_view take_value(std::string_view& text) {
  skip_space(text);
  size_t end = 0;
  for (int depth = 0; end < text.size(); ++end) {
    const char c = text[end];
    if (c == '"') {
      for (++end; end < text.size() && text[end] != '"';) end += text[end] == '\\' ? 2 : 1;
    } else if (c == '{' || c == '[') {
      ++depth;
    } else if (c == '}' || c == ']') {
      if (depth-- == 0) break;
    } else if (depth == 0 && (c == ',' || c == ':' || static_cast<unsigned char>(c) <= ' ')) {
      break;
    }
  }
  const std::string_view value = text.substr(0, end);
  text.remove_prefix(value.size());
  return value;
}

// What is between the quotes, with its escapes. Empty for a value that is not a string.
inline std::string_view contents(std::string_view value) {
  return value.size() >= 2 && value.front() == '"' ? value.substr(1, value.size() - 2) : "";
}

// Calls `visit(key, value)` for each member. Returns whether `object` was a whole object.
bool members(std::string_view object,
             std::invocable<std::string_view, std::string_view> auto visit) {
  if (!take_mark(object, '{')) return false;
  if (take_mark(object, '}')) return object.empty();
  do {
    const std::string_view key = contents(take_value(object));
    if (!take_mark(object, ':')) return false;
    visit(key, take_value(object));
  } while (take_mark(object, ','));
  return take_mark(object, '}') && object.empty();
}

// Empty if there is none.
inline std::string_view member(std::string_view object, std::string_view name) {
  std::string_view found;
  members(object, [&](std::string_view key, std::string_view value) {
    if (key == name) found = value;
  });
  return found;
}

// Empty if there is none.
inline std::string_view first_element(std::string_view array) {
  return take_mark(array, '[') ? take_value(array) : "";
}

}  // namespace quire::cli::bench::skim
