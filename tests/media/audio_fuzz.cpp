// An input is a whole file.

#include <cmath>
#include <cstdint>

#include "base/error.h"
#include "media/audio.h"
#include "media/file_type.h"
#include "media/spectrogram.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace quire::media;
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  const FileType type = file_type(file);
  if (type == FileType::aac || type == FileType::mp4 || type == FileType::matroska)
    return 0;  // These would only run ffmpeg.
  std::vector<float> samples;
  try {
    samples = decode_audio(file, 16000, 2);
  } catch (const quire::Error&) {
    return 0;
  }
  QUIRE_CHECK(!samples.empty() && samples.size() <= 32001);
  for (const float feature : log_mel(samples, {})) QUIRE_CHECK(std::isfinite(feature));
  return 0;
}
