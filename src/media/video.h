#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "media/image.h"

namespace quire::media {

struct VideoInfo {
  Size size;  // After rotation.
  int frames;
  double rate;  // Frames a second.
};

struct VideoLimits {
  int64_t frame_pixels;
  int64_t kept_pixels;             // Of all the chosen frames together.
  double seconds;                  // The length of the video.
  std::chrono::milliseconds time;  // How long the whole call may take.
};

// Runs the programs ffprobe and ffmpeg. `choose` gives the rising indices of the frames to keep,
// and may repeat one. It may throw. The result has an image for each index. If the video proves to
// have fewer frames than it seemed to, `choose` is called once more, and that choice counts.
std::vector<Image> decode_video(std::string_view file, const VideoLimits& limits,
                                const std::function<std::vector<int>(const VideoInfo&)>& choose);

}  // namespace quire::media
