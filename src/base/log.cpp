#include "base/log.h"

#include <array>
#include <memory>
#include <string>

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

namespace quire::log {
namespace {

// Kept in spdlog's registry, which the CUDA module shares with the program that loads it.
spdlog::logger& logger() {
  static const std::shared_ptr<spdlog::logger> instance = [] {
    if (auto existing = spdlog::get("quire")) return existing;
    auto created = spdlog::stderr_color_mt("quire");
    created->set_pattern("%m-%d %H:%M:%S.%e %^%-7l%$ %v");
    return created;
  }();
  return *instance;
}

spdlog::level::level_enum native(Level level) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                               spdlog::level::err};
  return kLevels.at(static_cast<size_t>(level));
}

std::string escape_controls(std::string_view text) {
  std::string escaped;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
    if (byte == '\n') {
      escaped += "\\n";
    } else if (byte < 0x20 || byte == 0x7f) {
      escaped += fmt::format("\\x{:02x}", byte);
    } else if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {  // U+0080 to U+009F
      escaped += fmt::format("\\x{:02x}", next);
      ++i;
    } else {
      escaped += text[i];
    }
  }
  return escaped;
}

}  // namespace

void set_level(Level level) { logger().set_level(native(level)); }

bool enabled(Level level) { return logger().should_log(native(level)); }

void write(Level level, std::string_view message) {
  const std::string line = escape_controls(message);
  logger().log(native(level), spdlog::string_view_t(line));
}

}  // namespace quire::log
