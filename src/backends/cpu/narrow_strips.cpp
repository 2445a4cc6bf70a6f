#include "backends/cpu/narrow_strips.h"

namespace quire::cpu {

void store_narrow(const CacheQuantization& quantization, DType dtype, std::span<const float> key,
                  std::span<const float> value, int slot, std::byte* strip) {
  const auto [type, key_scale, value_scale] = quantization;
  const int pack = pack_of(dtype);
  const auto value_dim = static_cast<int>(value.size());
  std::byte* values = strip + packed_index(slot, 0, value_dim, pack);
  for (int i = 0; i < value_dim; ++i)
    values[i * pack] = std::byte{to_fp8(value[i] / value_scale, type)};
  std::byte* keys = strip + kStrip * value_dim + slot * pack;
  for (int first = 0; first < std::ssize(key); first += pack) {
    for (int i = 0; i < pack; ++i)
      keys[first * kStrip + i] = std::byte{to_fp8(key[first + i] / key_scale, type)};
  }
}

Strips WidenedStrips::widen(const Kernels& kernels, const CacheSpec& spec, const Strips& narrow) {
  const size_t lines = ceil_div(strip_size(spec, size_of(kernels.dtype)), sizeof(Line));
  const size_t elements = size_t{kStrip} * (spec.head_dim + spec.value_dim());
  memory_.resize(lines * narrow.size());
  Strips wide;
  for (size_t i = 0; i < narrow.size(); ++i) {
    if (i > 0 && narrow[i] == narrow[i - 1]) {
      wide[i] = wide[i - 1];
      continue;
    }
    auto* to = reinterpret_cast<std::byte*>(&memory_[i * lines]);
    kernels.widen_fp8(spec.quantization->type, {narrow[i], elements}, to);
    wide[i] = to;
  }
  return wide;
}

}  // namespace quire::cpu
