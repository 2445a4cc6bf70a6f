#include "backends/cuda/band_packing.h"

#include <cstring>

#include "backends/cuda/kernels/bands.h"

namespace quire::cuda {
namespace {

template <int kBits>
void put_codes(const uint8_t* codes, int place, std::byte* to) {
  alignas(16) uint8_t ordered[kSlab];
  for (int first = 0; first < kSlab; first += 16) {
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) ordered[first + i] = codes[first + column_at(i)];
  }
  for (int lane = 0; lane < 4; ++lane) {
    Quads quads;
    for (int step = 0; step < 8; ++step)
      std::memcpy(&quads[step], &ordered[16 * step + 4 * lane], sizeof(uint32_t));
    const Quads words = squeezed(quads, kBits);
#pragma GCC unroll 8
    for (int i = 0; i < kBits; ++i)
      std::memcpy(to + word_offset(kBits, place % 8 * 4 + lane, place / 8, i), &words[i],
                  sizeof(uint32_t));
  }
}

}  // namespace

void put_in_band(const QuantizedRows& rows, int row, int place, std::byte* band) {
  const Scheme& scheme = rows.scheme();
  const int bits = bits_of(scheme.code);
  const auto put = bits == 4   ? put_codes<4>
                   : bits == 5 ? put_codes<5>
                   : bits == 6 ? put_codes<6>
                               : put_codes<8>;
  const int halves = scheme.halves();
  const int bytes = scheme.bytes();
  const int header = header_bytes(scheme);
  const int size = slab_bytes(scheme);
  for (int slab = 0; slab < rows.slabs(); ++slab, band += size) {
    for (int i = 0; i < halves; ++i)
      reinterpret_cast<F16*>(band)[i * kBandRows + place] = rows.halves(row, slab)[i];
    for (int i = 0; i < bytes; ++i)
      band[(2 * halves + i) * kBandRows + place] = std::byte{rows.bytes(row, slab)[i]};
    put(rows.codes(row, slab), place, band + header);
  }
}

}  // namespace quire::cuda
