#include "base/log.h"

#include <array>
#include <memory>
#include <string>

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "base/utf8.h"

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
  while (!text.empty()) {
    const auto [code, length, status] = utf8::decode(text);
    const std::string_view bytes = text.substr(0, length);
    if (status != utf8::Decoded::Status::valid) {
      for (const unsigned char byte : bytes) escaped += fmt::format("\\x{:02x}", byte);
    } else if (code == '\n') {
      escaped += "\\n";
    } else if (code < 0x20 || (code >= 0x7f && code < 0xa0)) {
      escaped += fmt::format("\\x{:02x}", static_cast<unsigned>(code));
    } else {
      escaped += bytes;
    }
    text.remove_prefix(length);
  }
  return escaped;
}

}  // namespace

void set_level(Level level) { logger().set_level(native(level)); }

Level level() {
  for (const Level each : {Level::debug, Level::info, Level::warning}) {
    if (enabled(each)) return each;
  }
  return Level::error;
}

bool enabled(Level level) { return logger().should_log(native(level)); }

void write(Level level, std::string_view message) {
  const std::string line = escape_controls(message);
  logger().log(native(level), spdlog::string_view_t(line));
}

}  // namespace quire::log
