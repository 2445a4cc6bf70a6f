#include <memory>
#include <mutex>

#include <sndfile.h>

#include "base/error.h"
#include "media/faults.h"
#include "media/sound/cursor.h"
#include "media/sound/decoders.h"

namespace quire::media {
namespace {

using Sound = std::unique_ptr<SNDFILE, int (*)(SNDFILE*)>;

Cursor& cursor(void* self) { return *static_cast<Cursor*>(self); }

Error damaged(std::string_view format, SNDFILE* sound) {
  return Error("the {} file cannot be decoded ({})", format, excerpt(sf_strerror(sound)));
}

Sound open(Cursor& file, std::string_view format, SF_INFO& info) {
  SF_VIRTUAL_IO calls{
      .get_filelen = [](void* self) { return cursor(self).size(); },
      .seek = [](sf_count_t to, int whence, void* self) { return cursor(self).seek(to, whence); },
      .read = [](void* out, sf_count_t count, void* self) { return cursor(self).read(out, count); },
      .tell = [](void* self) { return cursor(self).position(); }};
  static std::mutex mutex;  // Opening keeps its error and its log in global variables.
  const std::lock_guard lock(mutex);
  Sound sound(sf_open_virtual(&calls, SFM_READ, &info, &file), sf_close);
  if (!sound) throw damaged(format, nullptr);
  return sound;
}

}  // namespace

void decode_with_sndfile(std::string_view file, std::string_view format, Recording& recording) {
  Cursor source(file);
  SF_INFO info{};
  const Sound sound = open(source, format, info);
  const int64_t claimed = info.frames == SF_COUNT_MAX ? 0 : info.frames;
  recording.start(info.samplerate, info.channels, claimed);
  const std::span<float> block = recording.block();
  int64_t total = 0;
  while (true) {
    const int64_t frames =
        sf_readf_float(sound.get(), block.data(), std::ssize(block) / info.channels);
    total += frames;
    // What follows the last frame, such as a tag, is no fault.
    const bool is_whole = claimed > 0 && total >= claimed;
    if (sf_error(sound.get()) != 0 && !is_whole) throw damaged(format, sound.get());
    if (frames <= 0) break;
    recording.add(frames);
  }
  // Only FLAC's count is exact.
  if ((info.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC && total < claimed)
    throw Error("the FLAC file is cut short");
}

}  // namespace quire::media
