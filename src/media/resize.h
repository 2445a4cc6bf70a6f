#pragma once

#include <array>
#include <cstdint>

#include "media/image.h"

namespace quire::media {

enum class Filter {
  nearest,
  lanczos,
  bilinear,
  bicubic
};  // The values 0 to 3 of PIL's `resample`.

struct Resizing {
  Size size;
  Filter filter;
};

// Gives the very bytes that torchvision does with antialiasing, and so transformers.
Image resize(const Image& image, Size size, Filter filter);

// The part may reach outside the image, and is `fill` there.
Image crop(const Image& image, int top, int left, Size size, std::array<uint8_t, 3> fill = {});

}  // namespace quire::media
