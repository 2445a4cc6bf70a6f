#include "models/quantized/grids.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <tuple>

#include "base/minifloat.h"
#include "base/rounding.h"

namespace quire::models {
namespace {

struct Stretch {
  int64_t first;
  int64_t count;
};

// A block of a grid of units, in the order in which they are stored.
template <typename Unit, typename Read>
std::vector<Unit> read_window(Stretch rows, int64_t all_rows, Stretch columns, int64_t all_columns,
                              bool transposed, const Read& read) {
  const auto [lines, part, length] =
      transposed ? std::tuple(columns, rows, all_rows) : std::tuple(rows, columns, all_columns);
  std::vector<Unit> units(lines.count * part.count);
  if (part.count == length) {
    read(lines.first * length, std::span(units));
    return units;
  }
  for (int64_t line = 0; line < lines.count; ++line) {
    read((lines.first + line) * length + part.first,
         std::span(units).subspan(line * part.count, part.count));
  }
  return units;
}

// Reads a block of whole units.
template <typename Unit, int kBits>
void unpack(const PackedGrid& grid, Stretch rows, Stretch columns, uint8_t* out, size_t pitch) {
  constexpr int kFields = 8 * sizeof(Unit) / kBits;
  const int height = grid.packs_rows ? kFields : 1;
  const int breadth = kFields / height;
  const int64_t width = columns.count / breadth;
  const Stretch window{rows.first / height, rows.count / height};
  const std::vector<Unit> units = read_window<Unit>(
      window, ceil_div(grid.rows, height), {columns.first / breadth, width},
      ceil_div(grid.columns, breadth), grid.transposed, [&](int64_t first, std::span<Unit> to) {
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

void PackedGrid::read(int64_t first_row, int count, Range wanted, uint8_t* out,
                      size_t pitch) const {
  const auto whole_units = [](int64_t first, int64_t end, int unit) {
    return Stretch{first / unit * unit, round_up(end, unit) - first / unit * unit};
  };
  const Stretch down = whole_units(first_row, first_row + count, packs_rows ? per_unit() : 1);
  const Stretch across = whole_units(wanted.first, wanted.end(), packs_rows ? 1 : per_unit());
  const auto run = unit_bytes() == 4 ? (bits == 4 ? unpack<uint32_t, 4> : unpack<uint32_t, 8>)
                                     : (bits == 4 ? unpack<uint8_t, 4> : unpack<uint8_t, 8>);
  if (down.count == count && across.count == wanted.count)
    return run(*this, down, across, out, pitch);

  std::vector<uint8_t> spare(down.count * across.count);
  run(*this, down, across, spare.data(), across.count);
  for (int row = 0; row < count; ++row) {
    const int64_t start =
        (first_row - down.first + row) * across.count + wanted.first - across.first;
    std::memcpy(out + row * pitch, &spare[start], wanted.count);
  }
}

bool ScaleGrid::can_read(const hub::StoredTensor& tensor) {
  const std::string& type = tensor.type_name;
  return tensor.type ||
         ((type == "F8_E4M3" || type == "F8_E8M0" || type == "U8") && tensor.strides.empty());
}

std::vector<float> ScaleGrid::read(int64_t first_row, int count, Range wanted) const {
  std::vector<float> stored = read_window<float>(
      {first_row, count}, rows, {wanted.first, wanted.count}, columns, transposed,
      [&](int64_t first, std::span<float> to) {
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
    for (size_t i = 0; i < static_cast<size_t>(wanted.count); ++i)
      scales[row * wanted.count + i] = stored[i * count + row];
  }
  return scales;
}

}  // namespace quire::models
