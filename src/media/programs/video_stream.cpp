#include "media/programs/video_stream.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <limits>
#include <optional>
#include <sstream>
#include <string>
#include <utility>

#include "base/strings.h"

namespace quire::media {
namespace {

double to_ratio(std::string_view text) {
  const size_t slash = text.find('/');
  const double above = to_number<double>(text.substr(0, slash)).value_or(0);
  const double below = to_number<double>(text.substr(slash + 1)).value_or(0);
  return below > 0 ? above / below : 0;
}

// Takes the lines of ffprobe's report. There are several for each packet, so they are not kept.
class Report {
 public:
  void take(std::string_view line) {
    const size_t mark = line.find_first_of("=:");
    if (mark == std::string_view::npos) return;
    const std::string_view key = line.substr(0, mark);
    const std::string_view value = line.substr(mark + 1);
    if (key == "pts_time") time_ = to_number<double>(value);
    if (key == "flags" && value.find('D') == std::string_view::npos) add_packet();  // D: discard.
    if (key == "width") size_.width = to_number<int>(value).value_or(0);
    if (key == "height") size_.height = to_number<int>(value).value_or(0);
    if (key == "avg_frame_rate") stated_rate_ = to_ratio(value);
    if (key == "nb_read_frames") decoded_ = to_number<int>(value).value_or(0);
    if (key == "00000000") std::istringstream(std::string(value)) >> matrix_[0] >> matrix_[1];
    if (key == "00000001") std::istringstream(std::string(value)) >> matrix_[2] >> matrix_[3];
  }

  VideoStream stream(Count count) const {
    const int frames = count == Count::packets ? packets_ : decoded_;
    return {size_, orientation(), frames, rate(frames)};
  }

 private:
  void add_packet() {
    if (packets_ < INT_MAX) ++packets_;
    if (!time_) {
      has_times_ = false;
      return;
    }
    first_ = std::min(first_, *time_);
    last_ = std::max(last_, *time_);
  }

  // Browsers state no rate, or that of their clock. Where the stated one fits, it is more exact.
  double rate(int frames) const {
    constexpr double kUsualRate = 25;
    if (!has_times_ || frames < 2 || last_ <= first_)
      return stated_rate_ > 0 ? stated_rate_ : kUsualRate;
    const double measured = (frames - 1) / (last_ - first_);
    return std::abs(stated_rate_ - measured) < 0.05 * measured ? stated_rate_ : measured;
  }

  // The display matrix takes (x, y) to (a x + c y, b x + d y).
  Orientation orientation() const {
    const auto [a, b, c, d] = matrix_;
    if (std::abs(b) > std::abs(a)) return {.transpose = true, .mirror = c < 0, .flip = b < 0};
    return {.mirror = a < 0, .flip = d < 0};
  }

  Size size_{};
  std::array<double, 4> matrix_{1, 0, 0, 1};
  double stated_rate_ = 0;
  int packets_ = 0;
  int decoded_ = 0;
  std::optional<double> time_;
  bool has_times_ = true;
  double first_ = std::numeric_limits<double>::infinity();
  double last_ = -std::numeric_limits<double>::infinity();
};

}  // namespace

VideoStream probe_video(const Ffmpeg& ffmpeg, Count count) {
  constexpr const char* kEntries =
      "packet=pts_time,flags:stream=width,height,avg_frame_rate,nb_read_frames"
      ":stream_side_data=displaymatrix";
  Ffmpeg::Arguments options{"-select_streams", "V:0", "-show_entries", kEntries, "-of", "default"};
  if (count == Count::decoded_frames) options.emplace_back("-count_frames");
  Process prober = ffmpeg.probe(options);

  Report report;
  std::string line;
  std::array<char, 4096> block{};
  while (const size_t size = prober.read(std::as_writable_bytes(std::span(block)))) {
    for (const char c : std::span(block).first(size)) {
      if (c == '\n') {
        report.take(std::exchange(line, {}));
      } else {
        line += c;
      }
    }
  }
  return prober.has_failed() ? VideoStream() : report.stream(count);
}

}  // namespace quire::media
