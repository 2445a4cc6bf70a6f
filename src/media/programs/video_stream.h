#pragma once

#include "media/image.h"
#include "media/images/orientation.h"
#include "media/programs/ffmpeg.h"

namespace quire::media {

struct VideoStream {
  Size size{};  // As stored.
  Orientation orientation;
  int frames = 0;
  double rate = 0;
};

// Frames are always counted, since a header may have no count or a wrong one. Packets are quick to
// count, but a few files have some that give no frame.
enum class Count { packets, decoded_frames };

// It has no frames if the file cannot be read.
VideoStream probe_video(const Ffmpeg& ffmpeg, Count count);

}  // namespace quire::media
