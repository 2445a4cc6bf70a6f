#include "media/audio.h"

#include <algorithm>
#include <cmath>

#include "media/file_type.h"
#include "media/sound/decoders.h"

namespace quire::media {

std::vector<float> decode_audio(std::string_view file, int rate, double max_seconds,
                                const std::function<bool()>& is_cancelled) {
  const std::chrono::seconds time(std::lround(std::clamp(max_seconds / 10, 30., 600.)));
  const Deadline deadline(time, is_cancelled);
  Recording recording(rate, max_seconds);
  switch (const FileType type = file_type(file)) {
    case FileType::wav:
      decode_wav(file, recording);
      break;
    case FileType::flac:
      decode_with_sndfile(without_id3_tags(file), "FLAC", recording);
      break;
    case FileType::ogg:
      decode_with_sndfile(file, "Ogg", recording);
      break;
    case FileType::mp3:
      decode_mp3(without_id3_tags(file), recording);
      break;
    case FileType::aac:
      decode_with_ffmpeg(file, "AAC", deadline, recording);
      break;
    case FileType::mp4:
      decode_with_ffmpeg(file, "MP4", deadline, recording);
      break;
    case FileType::matroska:
      decode_with_ffmpeg(file, "WebM", deadline, recording);
      break;
    default:
      throw unsupported(type, "WAV, FLAC, MP3, Ogg, AAC, M4A, MP4 and WebM");
  }
  return recording.finish();
}

}  // namespace quire::media
