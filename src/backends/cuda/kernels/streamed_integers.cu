// Unpacking 4-bit codes to floats takes longer than reading them, but the integer tensor cores take
// them almost as they are. A slab's inputs become 16-bit integers, finer than they were in all but
// the least values, and their two bytes take two columns of the product.

#include "backends/cuda/kernels/streamed_integers.h"
#include "backends/cuda/kernels/streaming.cuh"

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

__device__ float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

template <typename T, Scaling kScaling>
struct IntegerSlabs {
  static constexpr int kWarps = 16;
  static constexpr int kSlabs = 2;
  static constexpr int kColumns = kSlabs * kSlab;
  static constexpr int kStages = 2;  // A deeper ring holds up the inputs.
  static constexpr int kLimbs = 2;
  static constexpr int kBytes = slab_bytes({Code::int4, kScaling});
  static constexpr int kHeaderBytes = header_bytes({Code::int4, kScaling});
  static constexpr float kLargest = 127 * 256;

  static constexpr int bytes(const LinearArgs&) { return kSlabs * kBytes; }

  // The bytes for 16 columns. The two limbs lie in different banks.
  __device__ static uint32_t* limb_at(const streaming::Inputs<T>& inputs, int row, int slab,
                                      int limb, int step) {
    return reinterpret_cast<uint32_t*>(inputs.rows + row * inputs.pitch + slab * kSlab) +
           limb * 32 + (step ^ 4 * limb) * 4;
  }

  // Half a warp takes a slab, and a lane makes two quads of each limb. The note is the scale, and
  // the sum of the inputs.
  __device__ static void prepare(const streaming::Inputs<T>& inputs, int slice) {
    // Adding this leaves a whole number in the low bits, as a signed high byte and the low one +
    // 128.
    constexpr float kRounder = 0x1.8p23F + 128;
    constexpr int kLanes = kWarp / kSlabs;
    const int slab = slice * kSlabs + lane_index() / kLanes;
    const int step = lane_index() % kLanes / 2;
    const int first_quad = lane_index() % 2 * 2;
#pragma unroll 1
    for (int row = 0; row < inputs.count; ++row) {
      const auto* from = reinterpret_cast<const uint2*>(inputs.rows + row * inputs.pitch +
                                                        slab * kSlab + 16 * step + 2 * first_quad);
      const Pack<float> x = floats_of<T>({from[0].x, from[2].x, from[0].y, from[2].y});
      float largest = 0x1p-100F;
#pragma unroll
      for (const float value : x.at) largest = max_or_nan(largest, fabsf(value));
      // By its bits, so that NaN wins.
      const float scale =
          __uint_as_float(warp_max<kLanes>(__float_as_uint(largest))) * (1 / kLargest);
      const float inverse = __fdividef(1, scale);
      uint32_t sum = 0 - uint32_t{kPack} * __float_as_uint(kRounder);
      uint32_t limbs[2][2];
#pragma unroll
      for (int quad = 0; quad < 2; ++quad) {
        uint32_t whole[4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          sum += whole[i] = __float_as_uint(fmaf(x.at[4 * quad + i], inverse, kRounder));
        const uint32_t even = __byte_perm(whole[0], whole[2], 0x5140);
        const uint32_t odd = __byte_perm(whole[1], whole[3], 0x5140);
        limbs[0][quad] = __byte_perm(even, odd, 0x7632);
        limbs[1][quad] = __byte_perm(even, odd, 0x5410) ^ 0x80808080U;
      }
      const int total = warp_sum<kLanes>(static_cast<int>(sum));
      __syncwarp();
#pragma unroll
      for (int limb = 0; limb < 2; ++limb) {
        *reinterpret_cast<uint2*>(limb_at(inputs, row, slab, limb, step) + first_quad) = {
            limbs[limb][0], limbs[limb][1]};
      }
      if (lane_index() % kLanes == 0)
        inputs.notes[row * (inputs.pitch / kSlab) + slab] = {scale, scale * total};
    }
  }

  __device__ static void multiply(const LinearArgs& args, const streaming::Inputs<T>& inputs,
                                  int slice, const std::byte* weights, float (&products)[2][4]) {
#pragma unroll
    for (int i = 0; i < kSlabs; ++i) {
      const int slab = slice * kSlabs + i;
      multiply_slab(inputs, slab, weights + i * kBytes, i == 0 || slab < args.bands.slabs,
                    products[0]);
    }
  }

  __device__ static void multiply_slab(const streaming::Inputs<T>& inputs, int slab,
                                       const std::byte* weights, bool exists, float* products) {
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
    const float2 note =
        inputs.notes[min(lane % 4, inputs.count - 1) * (inputs.pitch / kSlab) + slab];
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
      const float scale = __half2float(reinterpret_cast<const __half*>(weights)[row]);
      products[2 * half] = fmaf(sum, exists ? scale : 0, products[2 * half]);
    }
  }
};

template <Scaling kScaling>
bool try_scaling(const Queue& queue, const LinearArgs& args) {
  if (args.bands.scheme != Scheme{Code::int4, kScaling} ||
      !streaming::fits<IntegerSlabs<__half, kScaling>>(args, queue.gpu.shared_bytes))
    return false;
  with_type(queue,
            [&]<typename T>() { streaming::run<T, IntegerSlabs<T, kScaling>>(queue, args); });
  return true;
}

}  // namespace

bool try_streaming_integers(const Queue& queue, const LinearArgs& args) {
  return try_scaling<Scaling::zero_point>(queue, args) || try_scaling<Scaling::group>(queue, args);
}

}  // namespace quire::cuda
