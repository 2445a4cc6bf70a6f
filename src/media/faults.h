#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/error.h"

namespace quire::media {

// Text from outside that is fit for a message: short, and printable ASCII.
inline std::string excerpt(std::string_view text) {
  constexpr size_t kLongest = 100;
  std::string shown(text.substr(0, kLongest));
  for (char& c : shown) c = c >= ' ' && c <= '~' ? c : '?';
  return text.size() > kLongest ? shown + "..." : shown;
}

inline Error too_large(size_t max_bytes) {
  return Error("it is larger than the limit of {} bytes", max_bytes);
}

inline void check_duration(double seconds, double max_seconds) {
  if (seconds > max_seconds)
    throw Error("it lasts {:.6g} s, and the limit is {:.6g} s", seconds, max_seconds);
}

}  // namespace quire::media
