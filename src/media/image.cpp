#include "media/image.h"

#include <algorithm>

#include "base/error.h"
#include "media/file_type.h"
#include "media/images/decoders.h"
#include "media/images/pixels.h"

namespace quire::media {

Image decode_image(std::string_view file, int64_t max_pixels) {
  const FileType type = file_type(file);
  if (type == FileType::jpeg) return decode_jpeg(file, max_pixels);
  if (type == FileType::png) return decode_png(file, max_pixels);
  if (type == FileType::webp) return decode_webp(file, max_pixels);
  throw unsupported(type, "JPEG, PNG and WebP");
}

Image image_from_pixels(std::span<const uint8_t> pixels, Size size, int channels) {
  if (channels != 1 && channels != 3 && channels != 4)
    throw Error("it has {} channels, and must have 1, 3 or 4", channels);
  check_size(size, size.pixels());
  if (std::ssize(pixels) != size.pixels() * channels) {
    throw Error("it has {} bytes, which is not {} x {} x {}", pixels.size(), size.height,
                size.width, channels);
  }
  if (channels == 3) return {size, {pixels.begin(), pixels.end()}};
  Image image = black_image(size);
  if (channels == 4) {
    lay_over_white(pixels.data(), size.pixels(), image.rgb.data());
  } else {
    for (size_t i = 0; i < pixels.size(); ++i) std::fill_n(&image.rgb[3 * i], 3, pixels[i]);
  }
  return image;
}

}  // namespace quire::media
