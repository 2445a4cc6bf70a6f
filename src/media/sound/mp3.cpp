// libsndfile would use mpg123 too, but lets it print, and stops at a length that is only a guess.

#include <memory>
#include <new>

#include <mpg123.h>

#include "base/error.h"
#include "media/sound/cursor.h"
#include "media/sound/decoders.h"

namespace quire::media {
namespace {

using Decoder = std::unique_ptr<mpg123_handle, void (*)(mpg123_handle*)>;

Decoder new_decoder() {
  Decoder decoder(mpg123_new(nullptr, nullptr), mpg123_delete);
  if (!decoder) throw std::bad_alloc();
  mpg123_param(decoder.get(), MPG123_FLAGS,
               MPG123_QUIET | MPG123_GAPLESS | MPG123_FORCE_FLOAT | MPG123_SKIP_ID3V2, 0);
  mpg123_param(decoder.get(), MPG123_RESYNC_LIMIT, -1, 0);  // Tags of any size may follow.
  mpg123_replace_reader_handle(
      decoder.get(),
      [](void* self, void* out, size_t count) {
        return static_cast<Cursor*>(self)->read(out, static_cast<int64_t>(count));
      },
      [](void* self, off_t to, int whence) { return static_cast<Cursor*>(self)->seek(to, whence); },
      nullptr);
  return decoder;
}

struct Format {
  long rate = 0;
  int channels = 0;
  int encoding = 0;

  bool operator==(const Format&) const = default;
};

Format format_of(const Decoder& decoder) {
  Format format;
  mpg123_getformat(decoder.get(), &format.rate, &format.channels, &format.encoding);
  if (format.encoding != MPG123_ENC_FLOAT_32) throw Error("the MP3 file is damaged");
  return format;
}

// Without the encoder's own header, the length is a guess from the first frame.
int64_t claimed_frames(const Decoder& decoder) {
  long delay = -1;
  mpg123_getstate(decoder.get(), MPG123_ENC_DELAY, &delay, nullptr);
  return delay >= 0 ? mpg123_length(decoder.get()) : 0;
}

}  // namespace

void decode_mp3(std::string_view file, Recording& recording) {
  Cursor source(file);
  const Decoder decoder = new_decoder();
  if (mpg123_open_handle(decoder.get(), &source) != MPG123_OK)
    throw Error("the MP3 file is damaged");
  const Format format = format_of(decoder);
  recording.start(static_cast<int>(format.rate), format.channels, claimed_frames(decoder));
  const std::span<float> block = recording.block();
  for (int status = MPG123_OK; status != MPG123_DONE;) {
    size_t bytes = 0;
    status = mpg123_read(decoder.get(), block.data(), block.size_bytes(), &bytes);
    recording.add(static_cast<int64_t>(bytes / sizeof(float)) / format.channels);
    if (status == MPG123_NEW_FORMAT) {
      if (format_of(decoder) != format) throw Error("the MP3 file changes its rate or channels");
    } else if (status != MPG123_OK && status != MPG123_DONE) {
      if (source.position() < source.size()) throw Error("the MP3 file is damaged");
      break;  // A recording from a stream ends within a frame.
    }
  }
}

}  // namespace quire::media
