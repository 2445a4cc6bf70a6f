#pragma once

#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace quire::log {

enum class Level { debug, info, warning, error };

void set_level(Level level);
Level level();
bool enabled(Level level);

// Writes one line to standard error. Control characters are escaped, so that text from a user
// can neither forge a line nor drive the terminal.
void write(Level level, std::string_view message);

template <Level kLevel>
struct Writer {
  template <typename... Args>
  void operator()(fmt::format_string<Args...> message, Args&&... args) const {
    if (enabled(kLevel)) write(kLevel, fmt::format(message, std::forward<Args>(args)...));
  }
};

inline constexpr Writer<Level::debug> debug;
inline constexpr Writer<Level::info> info;
inline constexpr Writer<Level::warning> warning;
inline constexpr Writer<Level::error> error;

}  // namespace quire::log
