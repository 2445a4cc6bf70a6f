#pragma once

#include <functional>
#include <string_view>
#include <vector>

namespace quire::media {

// The mean of the channels, at `rate` samples a second. Reads WAV, FLAC, MP3 and Ogg itself, and
// M4A, MP4 and WebM through the program ffmpeg.
std::vector<float> decode_audio(std::string_view file, int rate, double max_seconds,
                                const std::function<bool()>& is_cancelled = {});

}  // namespace quire::media
