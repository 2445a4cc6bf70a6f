#include <algorithm>
#include <cstdint>
#include <string>

#include "media/sound/decoders.h"

namespace quire::media {
namespace {

using namespace std::string_view_literals;

constexpr size_t kChunkHeader = 8;  // A name and a size.
constexpr std::string_view kMp3Tag = "\x55\0"sv;

size_t chunk_size(std::string_view file, size_t chunk) {
  size_t size = 0;
  for (size_t i = 7; i >= 4; --i) size = size << 8 | static_cast<uint8_t>(file[chunk + i]);
  return size;
}

void extend_to_end(std::string& file, size_t chunk) {
  const size_t size = std::min<size_t>(file.size() - chunk - kChunkHeader, UINT32_MAX);
  for (size_t i = 0; i < 4; ++i) file[chunk + 4 + i] = static_cast<char>(size >> (8 * i));
}

size_t find_chunk(std::string_view file, std::string_view name) {
  for (size_t chunk = 12; chunk + kChunkHeader <= file.size();) {
    if (file.substr(chunk).starts_with(name)) return chunk;
    const size_t size = chunk_size(file, chunk);
    chunk += kChunkHeader + size + size % 2;
  }
  return std::string_view::npos;
}

}  // namespace

void decode_wav(std::string_view file, Recording& recording) {
  const size_t format = find_chunk(file, "fmt ");
  const size_t data = find_chunk(file, "data");
  if (format != std::string_view::npos && file.substr(format + kChunkHeader).starts_with(kMp3Tag))
    return decode_mp3(data < file.size() ? file.substr(data + kChunkHeader) : "", recording);

  // A program that streams cannot know the sizes. libsndfile copes if they are too large.
  const bool is_unfinished = data != std::string_view::npos && chunk_size(file, data) == 0 &&
                             chunk_size(file, 0) + kChunkHeader != file.size();
  if (!is_unfinished) return decode_with_sndfile(file, "WAV", recording);
  std::string mended(file);
  extend_to_end(mended, 0);
  extend_to_end(mended, data);
  decode_with_sndfile(mended, "WAV", recording);
}

}  // namespace quire::media
