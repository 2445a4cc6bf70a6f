#pragma once

#include <string_view>

namespace quire::text::parsers {

// Output that is not read yet.
struct Unread {
  std::string_view text;
  bool is_final;  // No more will come.

  bool shows(std::string_view marker) const { return text.starts_with(marker); }

  // Whether only more text can tell if the marker is next.
  bool may_show(std::string_view marker) const {
    return !is_final && text.size() < marker.size() && marker.starts_with(text);
  }

  std::string_view take(size_t bytes) {
    const std::string_view taken = text.substr(0, bytes);
    text.remove_prefix(taken.size());
    return taken;
  }
};

constexpr bool is_space(char byte) {
  return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

}  // namespace quire::text::parsers
