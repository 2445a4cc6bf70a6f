#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

// Every function of media/ is thread-safe, and throws an Error for a fault in its input. The
// message is a clause in lower case, for the caller to put after the name of that input.
namespace quire::media {

struct Size {
  int height;
  int width;

  int64_t pixels() const { return int64_t{height} * width; }
  bool operator==(const Size&) const = default;
};

struct Image {
  Size size;
  std::vector<uint8_t> rgb;  // Row-major, 3 bytes a pixel.
};

// JPEG, PNG or WebP, told by the bytes. The image is turned as its EXIF orientation says, and what
// is transparent is laid over white.
Image decode_image(std::string_view file, int64_t max_pixels);

// Takes grey, RGB or RGBA: 1, 3 or 4 channels.
Image image_from_pixels(std::span<const uint8_t> pixels, Size size, int channels);

}  // namespace quire::media
