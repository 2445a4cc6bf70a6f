#pragma once

// A warp turns a slab of quantized weights into the left sides of its products.

#include "backends/cuda/kernels/bands.h"
#include "backends/cuda/kernels/tensor_core.cuh"

namespace quire::cuda {

inline constexpr int kSlabSteps = kSlab / 16;

template <typename T>
class SlabUnpacker {
 public:
  // The slab is in shared memory. The weights lack their rows' factors.
  template <int kCommon = 0>
  __device__ static void run(const Bands& bands, const std::byte* slab,
                             Fragments (&weights)[kSlabSteps]) {
    if constexpr (kCommon == kCommonSchemes.size()) {
      SlabUnpacker(bands.scheme, slab).unpack_any(weights);
    } else {
      if (bands.common != kCommon) return run<kCommon + 1>(bands, slab, weights);
      constexpr Scheme kScheme = kCommonSchemes[kCommon];
      SlabUnpacker unpacker(kScheme, slab);
      unpacker.template read_header<kScheme.scaling>();
      unpacker.template unpack<kScheme.code, (kScheme.group < kSlab)>(weights);
    }
  }

 private:
  static constexpr bool kIsHalf = std::is_same_v<T, __half>;
  using Pair = std::conditional_t<kIsHalf, __half2, __nv_bfloat162>;

  // A small integer in the low bits of this number is added to it.
  static constexpr float kBase = kIsHalf ? 1024 : 128;
  static constexpr uint32_t kBaseBits = kIsHalf ? 0x64006400 : 0x43004300;

  __device__ SlabUnpacker(const Scheme& scheme, const std::byte* slab)
      : scheme_(scheme), slab_(slab) {}

  __device__ static Pair pair(uint32_t bits) { return *reinterpret_cast<const Pair*>(&bits); }
  __device__ static Pair pair(float first, float second) { return pair(pair_of<T>(first, second)); }
  __device__ static Pair both(Pair two, int half) {
    return half == 0 ? Pair{two.x, two.x} : Pair{two.y, two.y};
  }

  // (bits & mask) | set, in one instruction.
  __device__ static uint32_t masked(uint32_t bits, uint32_t mask, uint32_t set) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(set));
    return bits;
  }

  // Each of a row's four lanes works out the numbers for 32 columns, for both of its rows.
  template <Scaling kScaling>
  __device__ void read_header() {
    const Scheme scheme{scheme_.code, kScaling, scheme_.group};
    const auto* halves = reinterpret_cast<const __half*>(slab_) + lane_index() / 4;
    const auto* bytes = reinterpret_cast<const uint8_t*>(slab_) + 2 * kBandRows * scheme.halves() +
                        lane_index() / 4;
    const auto line = [&](int half, int column) {
      return scheme.line(
          lane_index() % 4 * 32 + column,
          [&](int i) { return __half2float(halves[i * kBandRows + 8 * half]); },
          [&](int i) { return bytes[i * kBandRows + 8 * half]; });
    };
    const Line top = line(0, 0);
    const Line bottom = line(1, 0);
    scales_[0] = scales_[1] = pair(top.scale, bottom.scale);
    zeros_ = pair(top.zero, bottom.zero);
    offsets_ = pair(top.offset, bottom.offset);
    if (kScaling != Scaling::zero_point && !scheme.has_offsets() && scheme.group == 16)
      scales_[1] = pair(line(0, 16).scale, line(1, 16).scale);
    codes_ = slab_ + header_bytes(scheme);
  }

  __device__ void read_any_header() {
    using enum Scaling;
    const Scaling scaling = scheme_.scaling;
    if (scaling == nested_affine) return read_header<nested_affine>();
    if (scaling == group) return read_header<group>();
    if (scaling == row) return read_header<row>();
    if (scaling == zero_point) return read_header<zero_point>();
    if (scaling == nested) return read_header<nested>();
    if (scaling == tiny) return read_header<tiny>();
    read_header<affine>();
  }

  __device__ void unpack_any(Fragments (&weights)[kSlabSteps]) {
    read_any_header();
    if (scheme_.code == Code::int4) return unpack<Code::int4>(weights);
    if (scheme_.code == Code::int8) return unpack<Code::int8>(weights);
    if (scheme_.code == Code::int6) return unpack<Code::int6>(weights);
    if (scheme_.code == Code::int5) return unpack<Code::int5>(weights);
    if (scheme_.code == Code::fp8) return unpack<Code::fp8>(weights);
    unpack<Code::fp4>(weights);
  }

  // From the lane that worked it out.
  template <bool kVaries>
  __device__ static Pair of_chunk(Pair own, int chunk) {
    return kVaries ? __shfl_sync(kAllLanes, own, chunk, 4) : own;
  }

  template <int kBits>
  __device__ void read_words(uint32_t (&words)[2][8]) const {
    const int lane = lane_index();
#pragma unroll
    for (int i = 0; i < 2 * kBits; ++i) {
      const int half = i / kBits;
      const int word = i % kBits;
      const std::byte* from = codes_ + word_offset(kBits, lane, half, word);
      if (kBits == 8 && word % 4 == 0) {
        const Fragments four =
            load_fragments(codes_ + word_offset(8, lane % 8 * 4, half, word + lane / 8));
#pragma unroll
        for (int j = 0; j < 4; ++j) words[half][word + j] = four.at[j];
      } else if (word == 0) {
        *reinterpret_cast<uint4*>(words[half]) = *reinterpret_cast<const uint4*>(from);
      } else if (kBits < 8 && word >= 4) {
        words[half][word] = *reinterpret_cast<const uint32_t*>(from);
      }
    }
  }

  // The codes in bytes 0 and 2 of a quad, or in bytes 1 and 3, as they are subtracted from.
  template <Code kCode>
  __device__ static Pair decode(const uint32_t* words, int step, int odd) {
    constexpr int kBits = bits_of(kCode);
    const uint32_t low =
        kBits == 8 ? words[step] >> 8 * odd : words[step % 4] >> (step / 4 * 4 + 8 * odd);
    if constexpr (is_float(kCode)) {
      constexpr int kMantissa = kCode == Code::fp8 ? 3 : 1;
      constexpr int kShift = (kIsHalf ? 10 : 7) - kMantissa;
      constexpr uint32_t kSize = ((1 << (kBits - 1)) - 1) * 0x10001U << kShift;
      const uint32_t word = words[kBits == 8 ? step : step % 4];
      const int place = (kBits == 8 ? 0 : step / 4 * 4) + 8 * odd;
      const uint32_t size = place > kShift ? word >> (place - kShift) : word << (kShift - place);
      return pair(masked(word << (16 - kBits - place), 0x80008000, size & kSize));
    } else if constexpr (kBits == 8 && !kIsHalf) {
      // The base has room for seven bits, so the eighth chooses what is taken off.
      return __hsub2(pair(masked(low, 0x007f007f, kBaseBits)),
                     pair((low & 0x00800080) ^ 0x43804380));
    } else if constexpr (kBits == 8 || kBits == 4) {
      return pair(masked(low, ((1 << kBits) - 1) * 0x10001U, kBaseBits));
    } else {
      const int place = step * (kBits - 4);
      const int shift = place % 8 + 8 * odd - 4;
      const uint32_t high = words[4 + place / 8];
      return pair(masked(shift < 0 ? high << -shift : high >> shift,
                         kBits == 5 ? 0x00100010 : 0x00300030, masked(low, 0x000f000f, kBaseBits)));
    }
  }

  template <Code kCode, bool kVaries = true>
  __device__ void unpack(Fragments (&weights)[kSlabSteps]) {
    constexpr int kBits = bits_of(kCode);
    alignas(16) uint32_t words[2][8];
    read_words<kBits>(words);
    if constexpr (is_float(kCode)) {
      // The bits land in an exponent with a larger bias.
      constexpr float kRebias =
          kCode == Code::fp8 ? (kIsHalf ? 0x1p8F : 0x1p120F) : (kIsHalf ? 0x1p14F : 0x1p126F);
      for (Pair& scale : scales_) scale = __hmul2(scale, pair(kRebias, kRebias));
    } else {
      constexpr float kAdded = kBits == 8 && !kIsHalf ? -128 : kBase;
      zeros_ = __hadd2(zeros_, pair(kAdded, kAdded));
    }

    constexpr bool kShifts = kVaries && !is_float(kCode) && kCode != Code::int6;
#pragma unroll
    for (int chunk = 0; chunk < 4; ++chunk) {
      Pair scale = of_chunk<kVaries>(scales_[0], chunk);
      const Pair zero = of_chunk < kShifts && kCode != Code::int5 > (zeros_, chunk);
      const Pair offset = of_chunk < kShifts && kCode != Code::int8 > (offsets_, chunk);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int step = 2 * chunk + i / 4;
        const int half = i % 2;
        if (has_fine_groups(kCode) && i == 4 && scheme_.group == 16)
          scale = of_chunk<kVaries>(scales_[1], chunk);
        const Pair code = decode<kCode>(words[half], step, i / 2 % 2);
        const Pair weight = is_float(kCode) ? __hmul2(code, both(scale, half))
                                            : __hfma2(__hsub2(code, both(zero, half)),
                                                      both(scale, half), both(offset, half));
        weights[step].at[i % 4] = *reinterpret_cast<const uint32_t*>(&weight);
      }
    }
  }

  Scheme scheme_;
  const std::byte* slab_;
  const std::byte* codes_;
  // Each is for the lane's two rows.
  Pair scales_[2];  // Of the first 16 columns, and of the rest.
  Pair zeros_;
  Pair offsets_;
};

// A warp starts to copy a slab to shared memory.
__device__ inline void copy_slab(std::byte* to, const std::byte* from, int bytes) {
  constexpr int kSweep = kWarp * sizeof(uint4);
  const int own = lane_index() * sizeof(uint4);
  to += own;
  from += own;
#pragma unroll
  for (int first = 0; first < 5 * kSweep; first += kSweep) {
    if (first < 2 * kSweep || first + own < bytes) copy_async(to + first, from + first);
  }
}

}  // namespace quire::cuda
