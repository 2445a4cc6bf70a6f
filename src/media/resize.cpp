#include "media/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "media/images/kernel.h"
#include "media/images/pixels.h"

namespace quire::media {
namespace {

constexpr int kTile = 16;
using Bytes = uint8_t __attribute__((vector_size(kTile)));

// One new line, of `length` bytes, from old lines that are as long.
void blend(const Kernel& kernel, int position, const uint8_t* lines, int64_t length,
           int32_t* __restrict sums, uint8_t* __restrict out) {
  const int bits = kernel.fraction_bits();
  std::fill_n(sums, length, 1 << (bits - 1));
  const uint8_t* line = lines + kernel.first(position) * length;
  for (const int16_t weight : kernel.weights(position)) {
    for (int64_t i = 0; i < length; ++i) sums[i] += weight * int16_t{line[i]};
    line += length;
  }
  for (int64_t i = 0; i < length; ++i)
    out[i] = std::clamp<int16_t>(static_cast<int16_t>(sums[i] >> bits), 0, 255);
}

// Four rounds of interleaving the upper half of the rows with the lower half.
void transpose_tile(const uint8_t* in, int64_t in_stride, uint8_t* out, int64_t out_stride) {
  std::array<Bytes, kTile> rows;
  for (int i = 0; i < kTile; ++i) std::memcpy(&rows[i], in + i * in_stride, kTile);
  for (int round = 0; round < 4; ++round) {
    const std::array<Bytes, kTile> old = rows;
    for (int i = 0; i < kTile / 2; ++i) {
      rows[2 * i] = __builtin_shufflevector(old[i], old[i + kTile / 2], 0, 16, 1, 17, 2, 18, 3, 19,
                                            4, 20, 5, 21, 6, 22, 7, 23);
      rows[2 * i + 1] = __builtin_shufflevector(old[i], old[i + kTile / 2], 8, 24, 9, 25, 10, 26,
                                                11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
  }
  for (int i = 0; i < kTile; ++i) std::memcpy(out + i * out_stride, &rows[i], kTile);
}

void transpose(const uint8_t* in, int64_t rows, int64_t columns, uint8_t* out) {
  for (int64_t left = 0; left < columns; left += kTile) {
    for (int64_t top = 0; top < rows; top += kTile) {
      if (top + kTile <= rows && left + kTile <= columns) {
        transpose_tile(in + top * columns + left, columns, out + left * rows + top, rows);
        continue;
      }
      for (int64_t y = top; y < std::min(rows, top + kTile); ++y) {
        for (int64_t x = left; x < std::min(columns, left + kTile); ++x)
          out[x * rows + y] = in[y * columns + x];
      }
    }
  }
}

// A strip of rows is transposed, so that its columns can be blended as whole vectors.
Image with_width(const Image& image, int width, Filter filter) {
  constexpr int64_t kStrip = 2 * kTile;
  Image result = black_image({image.size.height, width});
  const Kernel kernel(image.size.width, width, filter);
  const int64_t old_bytes = 3 * int64_t{image.size.width};
  const int64_t new_bytes = 3 * int64_t{width};
  std::vector<uint8_t> old_columns(kStrip * old_bytes);
  std::vector<uint8_t> new_columns(kStrip * new_bytes);
  std::array<int32_t, 3 * kStrip> sums;
  for (int64_t top = 0; top < image.size.height; top += kStrip) {
    const int64_t rows = std::min(kStrip, image.size.height - top);
    transpose(&image.rgb[top * old_bytes], rows, old_bytes, old_columns.data());
    for (int x = 0; x < width; ++x)
      blend(kernel, x, old_columns.data(), 3 * rows, sums.data(), &new_columns[3 * rows * x]);
    transpose(new_columns.data(), new_bytes, rows, &result.rgb[top * new_bytes]);
  }
  return result;
}

Image with_height(const Image& image, int height, Filter filter) {
  Image result = black_image({height, image.size.width});
  const Kernel kernel(image.size.height, height, filter);
  const int64_t bytes = 3 * int64_t{image.size.width};
  std::vector<int32_t> sums(bytes);
  for (int y = 0; y < height; ++y)
    blend(kernel, y, image.rgb.data(), bytes, sums.data(), &result.rgb[y * bytes]);
  return result;
}

// PyTorch has another kernel for small results, and their rounding errors settle ties differently.
std::vector<int64_t> nearest_positions(int old_length, int new_length, bool is_small) {
  const float scale = static_cast<float>(old_length) / static_cast<float>(new_length);
  std::vector<int64_t> positions(new_length);
  for (int i = 0; i < new_length; ++i) {
    const float centre = static_cast<float>(i) + 0.5f;
    const float place = is_small ? scale * centre : std::fma(scale, centre, -0.5f) + 0.5f;
    positions[i] = std::min(static_cast<int>(place), old_length - 1);
  }
  return positions;
}

Image nearest(const Image& image, Size size) {
  Image result = black_image(size);
  const bool is_small = size.height + size.width <= 128;
  const std::vector<int64_t> columns = nearest_positions(image.size.width, size.width, is_small);
  uint8_t* out = result.rgb.data();
  for (const int64_t y : nearest_positions(image.size.height, size.height, is_small)) {
    const uint8_t* row = &image.rgb[3 * y * image.size.width];
    for (const int64_t x : columns) out = std::copy_n(row + 3 * x, 3, out);
  }
  return result;
}

}  // namespace

Image resize(const Image& image, Size size, Filter filter) {
  if (size == image.size) return image;
  if (filter == Filter::nearest) return nearest(image, size);
  if (size.width == image.size.width) return with_height(image, size.height, filter);
  Image result = with_width(image, size.width, filter);  // First, since each pass rounds.
  if (size.height == image.size.height) return result;
  return with_height(result, size.height, filter);
}

Image crop(const Image& image, int top, int left, Size size, std::array<uint8_t, 3> fill) {
  Image result = black_image(size);
  for (int64_t i = 0; i < size.pixels(); ++i) std::memcpy(&result.rgb[3 * i], fill.data(), 3);
  const int64_t first = std::max(left, 0);
  const int64_t end = std::min<int64_t>(int64_t{left} + size.width, image.size.width);
  const int64_t bottom = std::min<int64_t>(int64_t{top} + size.height, image.size.height);
  for (int64_t y = std::max(top, 0); y < bottom && first < end; ++y) {
    std::copy_n(&image.rgb[3 * (y * image.size.width + first)], 3 * (end - first),
                &result.rgb[3 * ((y - top) * size.width + first - left)]);
  }
  return result;
}

}  // namespace quire::media
