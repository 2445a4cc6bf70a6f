#include "models/quantized/grids.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "base/minifloat.h"
#include "base/rounding.h"

namespace quire::models {
namespace {

struct Stretch {
  int64_t first;
  int64_t count;
};

// Some rows of a grid of units, in the order in which they are stored.
template <typename Unit, typename Read>
std::vector<Unit> read_window(Stretch rows, int64_t all_rows, int64_t columns, bool transposed,
                              const Read& read) {
  std::vector<Unit> units(rows.count * columns);
  if (!transposed || rows.count == all_rows) {
    read(rows.first * columns, std::span(units));
    return units;
  }
  for (int64_t column = 0; column < columns; ++column) {
    read(column * all_rows + rows.first, std::span(units).subspan(column * rows.count, rows.count));
  }
  return units;
}

// Reads rows that fill whole units, and may write a unit's worth past the end of each.
template <typename Unit, int kBits>
void unpack(const PackedGrid& grid, Stretch rows, uint8_t* out, size_t pitch) {
  constexpr int kFields = 8 * sizeof(Unit) / kBits;
  const int height = grid.packs_rows ? kFields : 1;
  const int64_t width = grid.packs_rows ? grid.columns : ceil_div(grid.columns, kFields);
  const Stretch window{rows.first / height, rows.count / height};
  const std::vector<Unit> units =
      read_window<Unit>(window, ceil_div(grid.rows, height), width, grid.transposed,
                        [&](int64_t first, std::span<Unit> to) {
                          grid.tensor->file->read(grid.tensor->offset + first * sizeof(Unit),
                                                  std::as_writable_bytes(to));
                        });
  const auto field = [bias = grid.bias](Unit unit, int index) {
    return static_cast<uint8_t>((unit + bias) >> index * kBits & ((1U << kBits) - 1));
  };
  const int64_t step = grid.transposed ? window.count : 1;
  std::vector<Unit> line(width);
  for (int64_t row = 0; row < window.count; ++row) {
    const Unit* from = &units[grid.transposed ? row : row * width];
    for (int64_t i = 0; i < width; ++i) line[i] = from[i * step];
    const Unit* __restrict words = line.data();
    for (int part = 0; part < height; ++part) {
      uint8_t* __restrict to = out + (row * height + part) * pitch;
      if (grid.packs_rows) {
        const int index = grid.interleaved ? part / 2 + part % 2 * 4 : part;
        for (int64_t i = 0; i < width; ++i) to[i] = field(words[i], index);
        continue;
      }
      for (int64_t i = 0; i < width; ++i) {
        for (int index = 0; index < kFields; ++index)
          to[i * kFields + index] = field(words[i], index);
      }
    }
  }
}

}  // namespace

int64_t element_count(const hub::StoredTensor& tensor) {
  int64_t count = 1;
  for (const int64_t extent : tensor.shape) count *= extent;
  return count;
}

std::vector<int64_t> PackedGrid::shape() const {
  const int64_t height = ceil_div(rows, packs_rows ? per_unit() : 1);
  const int64_t width = ceil_div(columns, packs_rows ? 1 : per_unit());
  return transposed ? std::vector{width, height} : std::vector{height, width};
}

void PackedGrid::read(int64_t first_row, int count, uint8_t* out, size_t pitch) const {
  const int height = packs_rows ? per_unit() : 1;
  const int64_t first = first_row / height * height;
  const Stretch whole{first, round_up(first_row + count, height) - first};
  const auto run = unit_bytes() == 4 ? (bits == 4 ? unpack<uint32_t, 4> : unpack<uint32_t, 8>)
                                     : (bits == 4 ? unpack<uint8_t, 4> : unpack<uint8_t, 8>);
  const size_t width = round_up(columns, packs_rows ? 1 : per_unit());
  if (whole.count == count && width == static_cast<size_t>(columns))
    return run(*this, whole, out, pitch);

  std::vector<uint8_t> spare(whole.count * width);
  run(*this, whole, spare.data(), width);
  for (int row = 0; row < count; ++row)
    std::memcpy(out + row * pitch, &spare[(first_row - first + row) * width], columns);
}

bool ScaleGrid::can_read(const hub::StoredTensor& tensor) {
  const std::string& type = tensor.type_name;
  return tensor.type ||
         ((type == "F8_E4M3" || type == "F8_E8M0" || type == "U8") && tensor.strides.empty());
}

std::vector<float> ScaleGrid::read(int64_t first_row, int count) const {
  std::vector<float> stored = read_window<float>(
      {first_row, count}, rows, columns, transposed, [&](int64_t first, std::span<float> to) {
        if (tensor->type) return tensor->read(first, DType::f32, std::as_writable_bytes(to));
        std::vector<uint8_t> bytes(to.size());
        tensor->file->read(tensor->offset + first, std::as_writable_bytes(std::span(bytes)));
        const bool is_exponent = tensor->type_name != "F8_E4M3";
        std::ranges::transform(bytes, to.begin(), [&](uint8_t byte) {
          return is_exponent ? std::ldexp(1.0F, byte - 127) : from_fp8(byte);
        });
      });
  if (!transposed) return stored;
  std::vector<float> scales(stored.size());
  for (size_t row = 0; row < static_cast<size_t>(count); ++row) {
    for (size_t i = 0; i < static_cast<size_t>(columns); ++i)
      scales[row * columns + i] = stored[i * count + row];
  }
  return scales;
}

}  // namespace quire::models
