#include "media/images/orientation.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "media/images/pixels.h"

namespace quire::media {
namespace {

using namespace std::string_view_literals;

std::optional<int64_t> exif_code(std::string_view tiff) {
  constexpr int kOrientationTag = 0x112;
  constexpr int kShort = 3;
  constexpr int kLong = 4;
  constexpr int kEntryBytes = 12;
  while (tiff.starts_with("Exif\0\0"sv)) tiff.remove_prefix(6);
  const bool is_big_endian = tiff.starts_with("MM");
  if (!is_big_endian && !tiff.starts_with("II")) return std::nullopt;
  const auto number = [&](int64_t at, int bytes) {  // Zero, past the end.
    int64_t value = 0;
    for (int i = 0; i < bytes && at + bytes <= std::ssize(tiff); ++i)
      value = value << 8 | static_cast<uint8_t>(tiff[at + (is_big_endian ? i : bytes - 1 - i)]);
    return value;
  };
  const int64_t directory = number(4, 4);
  for (int64_t i = 0; i < number(directory, 2); ++i) {
    const int64_t entry = directory + 2 + i * kEntryBytes;
    const int64_t type = number(entry + 2, 2);
    if (number(entry, 2) == kOrientationTag && (type == kShort || type == kLong))
      return number(entry + 8, type == kShort ? 2 : 4);
  }
  return std::nullopt;
}

int64_t xmp_code(std::string_view xmp) {
  for (const std::string_view lead : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const size_t at = xmp.find(lead);
    if (at != std::string_view::npos && at + lead.size() < xmp.size())
      return xmp[at + lead.size()] - '0';
  }
  return 1;
}

}  // namespace

Orientation read_orientation(std::string_view exif, std::string_view xmp) {
  const int64_t code = exif_code(exif).value_or(xmp_code(xmp));
  return {.transpose = code >= 5 && code <= 8,
          .mirror = code == 2 || code == 3 || code == 6 || code == 7,
          .flip = code == 3 || code == 4 || code == 7 || code == 8};
}

Image orient(Image image, Orientation orientation) {
  if (!orientation.transpose && !orientation.mirror && !orientation.flip) return image;
  Image result = black_image(orientation.of(image.size));
  const auto [height, width] = result.size;

  // The steps in the old image that lead right and down in the new one.
  int64_t right = 3;
  int64_t down = 3 * image.size.width;
  if (orientation.transpose) std::swap(right, down);
  const uint8_t* corner = image.rgb.data();
  if (orientation.mirror) corner += (width - 1) * std::exchange(right, -right);
  if (orientation.flip) corner += (height - 1) * std::exchange(down, -down);

  const int band = orientation.transpose ? 64 : width;  // So many old rows stay in the cache.
  for (int left = 0; left < width; left += band) {
    const int end = std::min(width, left + band);
    for (int64_t y = 0; y < height; ++y) {
      uint8_t* row = &result.rgb[y * width * 3];
      for (int x = left; x < end; ++x) std::memcpy(row + 3 * x, corner + y * down + x * right, 3);
    }
  }
  return result;
}

}  // namespace quire::media
