// Unpacking 4-bit codes to floats takes longer than reading them, but the integer tensor cores take
// them almost as they are. A slab's inputs become 16-bit integers, finer than they were in all but
// the least values, and their two bytes take two columns of the product.

#include "backends/cuda/kernels/streamed_integers.h"
#include "backends/cuda/kernels/streaming.cuh"
#include "backends/cuda/kernels/unpack.cuh"

namespace quire::cuda {
namespace {

// As `multiply_add`, over 32 columns of bytes, of which those of `a` have no sign.
__device__ void multiply_bytes(int (&sums)[4], const Fragments& a, const Fragments& b, int half) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[2 * half]),
        "r"(b.at[2 * half + 1]));
}

template <typename T, Scaling kScaling, int kDepth>
struct IntegerSlabs {
  static constexpr int kWarps = 16;
  static constexpr int kColumns = kSlab;
  static constexpr int kStages = kDepth;
  static constexpr int kLimbs = 2;
  static constexpr int kBytes = slab_bytes({Code::int4, kScaling});
  static constexpr int kHeaderBytes = header_bytes({Code::int4, kScaling});
  static constexpr float kLargest = 127 * 256;

  static constexpr int bytes(const LinearArgs&) { return kBytes; }

  __device__ static void fetch(const LinearArgs& args, int band, int slab, std::byte* to) {
    if (slab >= args.bands.slabs) return;
    const uint32_t index = band * args.bands.slabs + slab;
    copy_slab(to, static_cast<const std::byte*>(args.weight) + uint64_t{index} * kBytes, kBytes);
  }

  // The bytes for 16 columns. The two limbs lie in different banks.
  __device__ static uint32_t* limb_at(const streaming::Inputs<T>& inputs, int row, int slab,
                                      int limb, int step) {
    return reinterpret_cast<uint32_t*>(inputs.rows + row * inputs.pitch + slab * kSlab) +
           limb * 32 + (step ^ 4 * limb) * 4;
  }

  // A lane makes a quad of each limb. The note is the scale, and the sum of the inputs.
  __device__ static void prepare(const streaming::Inputs<T>& inputs, int slab) {
    const int step = lane_index() / 4;
    const int quad = lane_index() % 4;
    for (int row = 0; row < inputs.count; ++row) {
      const T* from = inputs.rows + row * inputs.pitch + slab * kSlab + 16 * step;
      float x[4];
      uint32_t largest = __float_as_uint(0x1p-100F);  // By its bits, so that NaN wins.
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        x[i] = static_cast<float>(from[column_at(4 * quad + i)]);
        largest = max(largest, __float_as_uint(fabsf(x[i])));
      }
      const float scale = __uint_as_float(__reduce_max_sync(kAllLanes, largest)) * (1 / kLargest);
      const float inverse = __fdividef(1, scale);
      int sum = 0;
      uint32_t limbs[2] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int value = __float2int_rn(x[i] * inverse);
        sum += value;
        limbs[0] |= (value + 128 >> 8 & 0xff) << 8 * i;
        limbs[1] |= (value & 0xff) << 8 * i;
      }
      sum = __reduce_add_sync(kAllLanes, sum);
      __syncwarp();
#pragma unroll
      for (int limb = 0; limb < 2; ++limb)
        limb_at(inputs, row, slab, limb, step)[quad] = limbs[limb];
      if (lane_index() == 0) inputs.notes[slab * inputs.count + row] = {scale, scale * sum};
    }
  }

  __device__ static void multiply(const LinearArgs& args, const streaming::Inputs<T>& inputs,
                                  int slab, const std::byte* weights, float (&products)[2][4]) {
    if (slab >= args.bands.slabs) return;
    const int lane = lane_index();
    uint4 words[2];
#pragma unroll
    for (int half = 0; half < 2; ++half)
      words[half] =
          *reinterpret_cast<const uint4*>(weights + kHeaderBytes + word_offset(4, lane, half, 0));

    // The high halves of the bytes stay where they are, and count 16 times.
    int sums[2][4] = {};
#pragma unroll
    for (int high = 0; high < 2; ++high) {
      const Fragments x = load_fragments(limb_at(inputs, min(lane % 8 / 2, inputs.count - 1), slab,
                                                 lane % 2, 4 * high + lane / 8));
      const uint32_t mask = 0x0f0f0f0fU << 4 * high;
      multiply_bytes(sums[high],
                     {words[0].x & mask, words[1].x & mask, words[0].y & mask, words[1].y & mask},
                     x, 0);
      multiply_bytes(sums[high],
                     {words[0].z & mask, words[1].z & mask, words[0].w & mask, words[1].w & mask},
                     x, 1);
    }
    const float2 note = inputs.notes[slab * inputs.count + min(lane % 4, inputs.count - 1)];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = lane / 4 + 8 * half;
      const auto whole = [&](int high) {
        return sums[high][2 * half] * 256 + sums[high][2 * half + 1];
      };
      const float zero = kScaling == Scaling::zero_point
                             ? reinterpret_cast<const uint8_t*>(weights)[2 * kBandRows + row]
                             : middle_of(Code::int4);
      const float sum =
          fmaf(static_cast<float>(whole(0) + (whole(1) >> 4)), note.x, -zero * note.y);
      products[0][2 * half] = fmaf(sum, __half2float(reinterpret_cast<const __half*>(weights)[row]),
                                   products[0][2 * half]);
    }
  }
};

template <Scaling kScaling, int kDepth>
bool try_depth(const Queue& queue, const LinearArgs& args) {
  if (!streaming::fits<IntegerSlabs<__half, kScaling, kDepth>>(args,
                                                               queue.gpu.shared_bytes * 7 / 8))
    return false;
  with_type(queue, [&]<typename T>() {
    streaming::run<T, IntegerSlabs<T, kScaling, kDepth>>(queue, args);
  });
  return true;
}

template <Scaling kScaling>
bool try_scaling(const Queue& queue, const LinearArgs& args) {
  return args.bands.scheme == Scheme{Code::int4, kScaling} &&
         (try_depth<kScaling, 8>(queue, args) || try_depth<kScaling, 3>(queue, args));
}

}  // namespace

bool try_streaming_integers(const Queue& queue, const LinearArgs& args) {
  return try_scaling<Scaling::zero_point>(queue, args) || try_scaling<Scaling::group>(queue, args);
}

}  // namespace quire::cuda
