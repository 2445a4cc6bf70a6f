#include "hub/progress.h"

#include <algorithm>
#include <cstdio>

#include <sys/ioctl.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/log.h"

namespace quire::hub {
namespace {

constexpr std::chrono::seconds kLineInterval{10};
constexpr size_t kBarWidth = 24;
constexpr const char* kEraseRestOfLine = "\x1b[K";

size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string describe_bytes(double bytes) {
  if (bytes < 1e6) return fmt::format("{:.1f} kB", bytes / 1e3);
  if (bytes < 1e9) return fmt::format("{:.1f} MB", bytes / 1e6);
  return fmt::format("{:.2f} GB", bytes / 1e9);
}

Progress::Progress(uint64_t done, uint64_t total, Style style)
    : style_(style),
      resumed_(done),
      total_(std::max<uint64_t>(total, 1)),
      draws_bar_(::isatty(STDERR_FILENO) == 1 && environment("TERM") != "dumb" &&
                 log::enabled(log::Level::info) && style.allows_bar) {}

Progress::~Progress() {
  if (draws_bar_) std::fputs(kEraseRestOfLine, stderr);
}

void Progress::show(uint64_t done) {
  if (draws_bar_) {
    const std::string bar(kBarWidth * done / total_, '#');
    const std::string line = fmt::format("[{:<{}}] {}", bar, kBarWidth, describe(done));
    // The cursor goes back to the margin, so that a log line overwrites the bar.
    std::fputs((line.substr(0, terminal_columns() - 1) + kEraseRestOfLine + '\r').c_str(), stderr);
  } else if (Clock::now() - last_line_ >= kLineInterval) {
    last_line_ = Clock::now();
    log::info("{} {}", style_.verb, describe(done));
  }
}

std::string Progress::describe(uint64_t done) const {
  std::string text = fmt::format("{}% of {}", 100 * done / total_, style_.amount(total_));
  if (done <= resumed_) return text;
  const double rate =
      (done - resumed_) / std::chrono::duration<double>(Clock::now() - start_).count();
  const auto left = static_cast<int64_t>((total_ - done) / rate);
  return fmt::format("{}, {}/s, {}:{:02} left", text, style_.amount(rate), left / 60, left % 60);
}

}  // namespace quire::hub
