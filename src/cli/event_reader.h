#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/strings.h"

namespace quire::cli {

// Finds the data lines of server-sent events, however the network splits them. In the OpenAI API
// each is a whole event.
class EventReader {
 public:
  void feed(std::string_view bytes, std::invocable<std::string_view> auto on_data) {
    for (size_t end = 0; (end = bytes.find('\n')) != std::string_view::npos;) {
      std::string_view line = bytes.substr(0, end);
      if (!unfinished_.empty()) line = unfinished_.append(line);
      if (line.starts_with(kData)) on_data(trim(line.substr(kData.size())));
      unfinished_.clear();
      bytes.remove_prefix(end + 1);
    }
    if (unfinished_.size() + bytes.size() > kMaxLineBytes)
      throw Error("the reply is not a stream of events");
    unfinished_ += bytes;
  }

 private:
  static constexpr std::string_view kData = "data:";
  static constexpr size_t kMaxLineBytes = size_t{16} << 20;

  std::string unfinished_;
};

}  // namespace quire::cli
