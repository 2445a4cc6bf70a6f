#pragma once

// What all formats of quantized weights reduce to. A weight is
//   factor * (scale * (code - zero) + offset),
// with a factor for each row, and the rest for each group of columns.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/minifloat.h"

namespace quire {

// Integers have no sign. The floats are E2M1 and E4M3.
enum class Code { int4, int5, int6, int8, fp4, fp8 };

constexpr bool is_float(Code code) { return code == Code::fp4 || code == Code::fp8; }

constexpr int bits_of(Code code) {
  if (code == Code::int8 || code == Code::fp8) return 8;
  return code == Code::int6 ? 6 : code == Code::int5 ? 5 : 4;
}

// The usual zero.
constexpr int middle_of(Code code) { return is_float(code) ? 0 : 1 << (bits_of(code) - 1); }

// Only these come in groups of 16.
constexpr bool has_fine_groups(Code code) { return code == Code::int6 || code == Code::fp4; }

// For each slab of this many columns, a row has some fp16 numbers and some bytes.
inline constexpr int kSlab = 128;

// What those are, in order.
enum class Scaling {
  row,            // None.
  group,          // A scale in fp16 for each group.
  zero_point,     // The same, and a zero in a byte for each.
  affine,         // A scale in fp16 for each group, and then the weight of code 0 for each.
  tiny,           // A scale in E4M3 for each group, worth 1/256 of its value.
  nested,         // One fp16, and a signed byte for each group. Their product is its scale.
  nested_affine,  // Then another fp16 and more bytes, whose product is minus the weight of code 0.
};

struct Line {
  float scale;
  int zero;
  float offset;
};

struct Scheme {
  Code code;
  Scaling scaling = Scaling::row;
  int group = kSlab;  // 16, 32, 64 or 128.

  bool operator==(const Scheme&) const = default;

  constexpr int groups() const { return group_of(kSlab); }
  constexpr int group_of(int column) const {
    return column >> (group == kSlab ? 7 : 4 + group / 32);
  }

  constexpr bool has_offsets() const {
    return scaling == Scaling::affine || scaling == Scaling::nested_affine;
  }

  // For each row and slab.
  constexpr int halves() const {
    if (scaling == Scaling::row || scaling == Scaling::tiny) return 0;
    return (scaling >= Scaling::nested ? 1 : groups()) * (has_offsets() ? 2 : 1);
  }
  constexpr int bytes() const {
    if (scaling != Scaling::zero_point && scaling < Scaling::tiny) return 0;
    return groups() * (has_offsets() ? 2 : 1);
  }

  constexpr double bits_per_weight() const {
    return bits_of(code) + (16.0 * halves() + 8.0 * bytes()) / kSlab;
  }

  // For a column of a slab, given its numbers by index: `half` gives a float. Offsets are taken
  // from the middle code, where they are small enough to round to 16 bits.
  template <typename Half, typename Byte>
  constexpr Line line(int column, const Half& half, const Byte& byte) const {
    const int index = group_of(column);
    Line result{1, middle_of(code), 0};
    if (scaling == Scaling::row) return result;
    if (scaling == Scaling::tiny) {
      result.scale = to_float(F16{static_cast<uint16_t>(byte(index) << 7)});
    } else if (scaling >= Scaling::nested) {
      result.scale = half(0) * static_cast<float>(static_cast<int8_t>(byte(index)));
    } else {
      result.scale = half(index);
    }
    if (scaling == Scaling::zero_point) result.zero = byte(index);
    if (!has_offsets()) return result;
    const float least = scaling == Scaling::affine
                            ? half(groups() + index)
                            : -half(1) * static_cast<float>(byte(groups() + index));
    result.offset = least + result.scale * static_cast<float>(result.zero);
    return result;
  }
};

// "int4 in groups of 128"
std::string describe(const Scheme& scheme);

struct Quantization {
  Scheme scheme;
  // Whether the checkpoint was made for inputs that are rounded to its codes' type.
  bool rounds_inputs = false;
  // What they are divided by first, if the checkpoint fixes that. With 0, each token has its own.
  float input_scale = 0;
  // Unless null, the input that each column of codes multiplies.
  std::shared_ptr<const std::vector<int>> order;

  bool operator==(const Quantization& other) const {
    return scheme == other.scheme && rounds_inputs == other.rounds_inputs &&
           input_scale == other.input_scale &&
           (order && other.order ? *order == *other.order : order == other.order);
  }
};

// A cache in 8 bits holds each key or value divided by its scale.
struct CacheQuantization {
  Fp8 type;
  float key_scale = 1;
  float value_scale = 1;

  bool operator==(const CacheQuantization&) const = default;
};

}  // namespace quire
