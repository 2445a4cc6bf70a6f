#include "media/programs/ffmpeg.h"

#include <array>
#include <bit>
#include <cstdint>

#include <endian.h>

#include "base/error.h"
#include "media/sound/decoders.h"

namespace quire::media {
namespace {

// Sun's AU has a fixed header that tells the rate and the channels, which saves running ffprobe.
struct AuHeader {
  uint32_t magic;
  uint32_t size;  // With the notes that follow.
  uint32_t data_size;
  uint32_t encoding;
  uint32_t rate;
  uint32_t channels;
};

}  // namespace

void decode_with_ffmpeg(std::string_view file, std::string_view format, const Deadline& deadline,
                        Recording& recording) {
  const Ffmpeg ffmpeg(file, format, /*frame_pixels=*/0, deadline);
  Process decoder =
      ffmpeg.convert({"-map", "0:a:0", "-map_metadata", "-1", "-c:a", "pcm_f32be", "-f", "au"});
  const auto fault = [&] { return Error("the {} file is damaged, or has no sound", format); };

  AuHeader header{};
  if (decoder.read(std::as_writable_bytes(std::span(&header, 1))) < sizeof header) throw fault();
  std::array<std::byte, 1> note{};
  for (size_t i = sizeof header; i < be32toh(header.size) && decoder.read(note) > 0;) ++i;
  const auto channels = static_cast<int>(be32toh(header.channels));
  recording.start(static_cast<int>(be32toh(header.rate)), channels, 0);

  const std::span<float> block = recording.block();
  while (const size_t count = decoder.read(std::as_writable_bytes(block)) / sizeof(float)) {
    for (float& sample : block.first(count))
      sample = std::bit_cast<float>(be32toh(std::bit_cast<uint32_t>(sample)));
    recording.add(static_cast<int64_t>(count) / channels);
  }
  if (decoder.has_failed()) throw fault();
}

}  // namespace quire::media
