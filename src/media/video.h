#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "media/deadline.h"
#include "media/resize.h"

namespace quire::media {

struct VideoInfo {
  Size size;  // After rotation.
  int frames;
  double rate;  // Frames a second.
};

struct VideoLimits {
  int64_t frame_pixels;
  int64_t kept_pixels;  // Of all the chosen frames together, once resized.
  double seconds;       // The length of the video.
  Deadline deadline;
};

struct FrameChoice {
  std::vector<int> indices;          // They rise, and one may repeat.
  std::optional<Resizing> resizing;  // Done to each frame as it is decoded.
};

// Runs the programs ffprobe and ffmpeg. `choose` gives the frames to keep, and may throw. The
// result has an image for each index. If the video proves to have fewer frames than it seemed to,
// `choose` is called once more, and that choice counts.
std::vector<Image> decode_video(std::string_view file, const VideoLimits& limits,
                                const std::function<FrameChoice(const VideoInfo&)>& choose);

}  // namespace quire::media
