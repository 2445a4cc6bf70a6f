#include "media/images/pixels.h"

#include <algorithm>

#include "base/error.h"

namespace quire::media {

void check_size(Size size, int64_t max_pixels) {
  // Resizing takes memory for the old height times the new width, however few the pixels are.
  constexpr int kLongestSide = 65535;
  if (size.height <= 0 || size.width <= 0) throw Error("it has no pixels");
  if (size.pixels() > max_pixels)
    throw Error("it has {} x {} pixels, and the limit is {}", size.width, size.height, max_pixels);
  if (std::max(size.height, size.width) > kLongestSide) {
    throw Error("it has {} x {} pixels, and the limit for a side is {}", size.width, size.height,
                kLongestSide);
  }
}

Image black_image(Size size) {
  if (size.height <= 0 || size.width <= 0)
    throw Error("it would have {} x {} pixels", size.width, size.height);
  return {size, std::vector<uint8_t>(static_cast<size_t>(size.pixels()) * 3)};
}

void lay_over_white(const uint8_t* rgba, int64_t pixels, uint8_t* rgb) {
  for (int64_t i = 0; i < pixels; ++i, rgba += 4, rgb += 3) {
    const unsigned alpha = rgba[3];
    for (int c = 0; c < 3; ++c) rgb[c] = (rgba[c] * alpha + 255 * (255 - alpha) + 127) / 255;
  }
}

}  // namespace quire::media
