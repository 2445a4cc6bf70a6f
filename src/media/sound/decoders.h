#pragma once

#include <string_view>

#include "media/deadline.h"
#include "media/sound/recording.h"

namespace quire::media {

void decode_wav(std::string_view file, Recording& recording);
void decode_mp3(std::string_view file, Recording& recording);
// `format` is the name for messages.
void decode_with_sndfile(std::string_view file, std::string_view format, Recording& recording);
void decode_with_ffmpeg(std::string_view file, std::string_view format, const Deadline& deadline,
                        Recording& recording);

}  // namespace quire::media
