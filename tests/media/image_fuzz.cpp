// An input is a whole file.

#include "base/error.h"
#include "media/image.h"
#include "media/resize.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace quire::media;
  constexpr int64_t kMaxPixels = 1 << 16;
  Image image{};
  try {
    image = decode_image({reinterpret_cast<const char*>(data), size}, kMaxPixels);
  } catch (const quire::Error&) {
    return 0;
  }
  QUIRE_CHECK(image.size.pixels() <= kMaxPixels);
  QUIRE_CHECK(std::ssize(image.rgb) == 3 * image.size.pixels());
  resize(image, {17, 35}, static_cast<Filter>(size % 4));
  return 0;
}
