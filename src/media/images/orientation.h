#pragma once

#include <string_view>

#include "media/image.h"

namespace quire::media {

// What must be done to stored pixels, in this order.
struct Orientation {
  bool transpose = false;
  bool mirror = false;  // Left and right.
  bool flip = false;    // Top and bottom.

  Size of(Size size) const { return transpose ? Size{size.width, size.height} : size; }
};

// XMP counts only if EXIF does not say. What cannot be understood is ignored.
Orientation read_orientation(std::string_view exif, std::string_view xmp);

Image orient(Image image, Orientation orientation);

}  // namespace quire::media
