#pragma once

// Quantized weights as floats, for products that round nothing.

#include "backends/cpu/kernels/codes.h"
#include "backends/cpu/kernels/linear.h"

namespace quire::cpu::kernel {

template <typename S, Code kCode>
void dequantize_vector(const SlabVector<S, kCode>& slab, int chunks, float* out) {
  using Slab = SlabVector<S, kCode>;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const typename Slab::Lines lines[2] = {slab.lines(chunk * kChunk, Slab::kZero),
                                           slab.lines(chunk * kChunk + kChunk / 2, Slab::kZero)};
#pragma GCC unroll 8
    for (int i = 0; i < kChunk / 4; ++i) {
      const auto quad = reinterpret_cast<typename S::Ints>(slab.quad(chunk, i));
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part, out += Slab::kColumns) {
        const auto codes = quad >> 8 * part;
        const auto values = kCode == Code::fp8 ? Slab::from_e4m3(codes)
                                               : Slab::floats((codes & 0xff) - Slab::kZero);
        S::store(S::fma(values, lines[i / 4].scale, lines[i / 4].offset), out);
      }
    }
  }
}

template <typename S>
void dequantize(const Scheme& scheme, const std::byte* slab, int chunks, float* out) {
  with_code<S>(scheme.code, [&]<Code kCode>() {
    for (int v = 0; v < kPanelVectors; ++v)
      dequantize_vector<S, kCode>({scheme, slab, v}, chunks, out + v * S::kLanes);
  });
}

// A slab at a time becomes floats in the first cache, which the plain kernel then multiplies.
template <typename F>
void multiply_exactly(const TileProduct& product) {
  constexpr int kColumns = kPanelVectors * F::kLanes;
  alignas(kCacheLine) float weights[kSlab * kColumns];
  const Scheme& scheme = *product.scheme;
  TileProduct part = product;
  part.weights = reinterpret_cast<const std::byte*>(weights);
  for (int chunk = 0; chunk < product.chunks; chunk += kSlabChunks) {
    part.chunks = std::min(kSlabChunks, product.chunks - chunk);
    dequantize<Simd<typename F::InstructionSet>>(
        scheme, product.weights + chunk / kSlabChunks * slab_bytes(scheme, kColumns), part.chunks,
        weights);
    part.operands = product.operands + sizeof(float) * kChunk * product.rows * chunk;
    part.upcoming = product.upcoming + chunk * product.upcoming_bytes_per_chunk;
    part.resumes = product.resumes || chunk > 0;
    part.finishes = product.finishes && chunk + kSlabChunks >= product.chunks;
    multiply<F>(part);
  }
}

template <typename F>
void widen_fp8(Fp8 type, std::span<const std::byte> in, std::byte* out) {
  using Words = typename F::Words;
  const int shift = 23 - mantissa_bits(type);
  const int rebias = (127 - exponent_bias(type)) << 23;
  const auto least_normal = std::bit_cast<float>(rebias + (1 << 23));
  auto* elements = reinterpret_cast<typename F::Element*>(out);
  for (size_t i = 0; i < in.size(); i += F::kLanes) {
    const auto bytes = F::widen_bytes(&in[i]);
    const auto size = reinterpret_cast<typename F::Floats>(((bytes & 0x7f) << shift) + rebias);
    const Words bits = reinterpret_cast<Words>(F::min(size, size + size - least_normal)) |
                       (reinterpret_cast<Words>(bytes) << 24 & 0x80000000U);
    F::store_elements(reinterpret_cast<typename F::Floats>(bits), elements + i);
  }
}

}  // namespace quire::cpu::kernel
