#pragma once

#include "backends/cuda/kernels/activations.cuh"
#include "backends/cuda/kernels/hopper/schedule.cuh"
#include "backends/cuda/kernels/hopper/warpgroup.cuh"

namespace quire::cuda {

inline constexpr int kChunkTokens = 16;

// A warpgroup's sums come by weight row, and its output goes by token. They are turned here. The
// extra four put each token in other banks.
using TurningSpace = float[2][kChunkTokens][kGroupRows + 4];

// What an epilogue does besides adding a bias. Each has code of its own, with no branches.
enum class Ending { plain, residual, gated, gated_sum, gated_to_fp8, wide };

// Applies the epilogue to a warpgroup's tile, and stores it. A thread takes four sums from each
// half of a token's 64. If the product is gated, these are gates and their values.
template <typename T, Ending kEnding, typename Product>
class TileWriter {
 public:
  __device__ TileWriter(const LinearArgs& args, const Task& task, int group)
      : args_(args), pitch_(pitch_of(args.outputs)), gate_(args.epilogue.activation) {
    const int column = task.output + group * group_outputs(args) + thread() % 8 * 4;
    const int token = task.token + thread() / 8;
    if (kEnding == Ending::gated_to_fp8) out_factor_ = __fdividef(1, args.out_scale);
    if (kEnding == Ending::gated_sum) column_ = column;
    input_token_ = task.input_token + thread() / 8;
    offset_ = (int64_t{task.split} * args.rows + token) * pitch_ + column;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool inside = column + (kGated ? 0 : half * kHalf) < pitch_;
      tokens_[half] = inside ? task.end_token - token : 0;
      const int row = task.matrix * pitch_ + column + half * (kGated ? args.layer_rows() : kHalf);
      if (inside && args.epilogue.bias != nullptr) biases_.at[half] = load(args.epilogue.bias, row);
      if (kQuantized && inside)
        factors_[half] = *reinterpret_cast<const float4*>(args.bands.factors + row);
    }
  }

  template <int kSums>
  __device__ void write(const float (&sums)[kSums], TurningSpace& space) const {
    constexpr int kChunks = 2 * kSums / kChunkTokens;
    Halves residuals[kChunks + kAhead];
#pragma unroll
    for (int chunk = 0; chunk < min(kAhead, kChunks); ++chunk) residuals[chunk] = residual(chunk);
    sync_warpgroup();
    turn(sums, space[0]);
    write_from<0>(sums, space, residuals);
  }

 private:
  static constexpr int kAhead = 2;  // Chunks whose residuals are on their way.
  static constexpr int kHalf = kGroupRows / 2;
  static constexpr bool kQuantized = Product::kQuantized;
  static constexpr bool kGated =
      kEnding == Ending::gated || kEnding == Ending::gated_sum || kEnding == Ending::gated_to_fp8;
  static constexpr bool kPaired = kGated && kQuantized;  // Each warp has gates and their values.

  struct Halves {
    uint2 at[2];  // Four elements each.
    float token_scale;
  };

  // Not a loop: a pragma gives up on so much code, and the sums would then leave their registers.
  template <int kChunk, int kSums>
  __device__ __forceinline__ void write_from(const float (&sums)[kSums], TurningSpace& space,
                                             Halves* residuals) const {
    constexpr int kChunks = 2 * kSums / kChunkTokens;
    sync_warpgroup();
    const float* own = &space[kChunk % 2][thread() / 8][thread() % 8 * 4];
    float4 x[2] = {*reinterpret_cast<const float4*>(own),
                   *reinterpret_cast<const float4*>(own + kHalf)};
    if constexpr (kChunk + 1 < kChunks) turn(sums + 8 * (kChunk + 1), space[(kChunk + 1) % 2]);
    if constexpr (kChunk + kAhead < kChunks) residuals[kChunk + kAhead] = residual(kChunk + kAhead);
    finish(kChunk, x, residuals[kChunk]);
    if constexpr (kChunk + 1 < kChunks) write_from<kChunk + 1>(sums, space, residuals);
  }

  __device__ static int thread() { return threadIdx.x % kWarpgroup; }

  __device__ static void turn(const float* sums, float (&to)[kChunkTokens][kGroupRows + 4]) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      to[i / 4 * 8 + thread() % 4 * 2 + i % 2][thread() / kWarp * (kPaired ? 8 : 16) +
                                               lane_index() / 4 +
                                               i / 2 % 2 * (kPaired ? kHalf : 8)] = sums[i];
    }
  }

  __device__ static uint2 load(const void* elements, int64_t offset) {
    return *reinterpret_cast<const uint2*>(static_cast<const T*>(elements) + offset);
  }

  __device__ static void add(float4& sums, uint2 terms) {
    const T* term = reinterpret_cast<const T*>(&terms);
    sums = {sums.x + static_cast<float>(term[0]), sums.y + static_cast<float>(term[1]),
            sums.z + static_cast<float>(term[2]), sums.w + static_cast<float>(term[3])};
  }

  __device__ bool has(int chunk, int half) const { return chunk * kChunkTokens < tokens_[half]; }

  __device__ int64_t offset(int chunk, int half) const {
    return offset_ + chunk * kChunkTokens * pitch_ + half * kHalf;
  }

  __device__ Halves residual(int chunk) const {
    Halves terms{.token_scale = Product::kInFp8 ? args_.rounding.fixed_scale : 1};
    if (Product::kInFp8 && args_.rounding.token_scales != nullptr && has(chunk, 0))
      terms.token_scale = __ldcg(args_.rounding.token_scales + input_token_ + chunk * kChunkTokens);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (kEnding == Ending::gated_sum && has(chunk, half))
        terms.at[half] =
            load(args_.companion.terms, 2 * offset(chunk, 0) - column_ + half * pitch_);
      if (kEnding != Ending::residual || !has(chunk, half)) continue;
      terms.at[half] = load(args_.epilogue.residual, offset(chunk, half));
    }
    return terms;
  }

  __device__ void finish(int chunk, float4 (&x)[2], const Halves& residual) const {
#pragma unroll
    for (int half = 0; kQuantized && half < 2; ++half) {
      const float4 f = factors_[half];
      const float s = residual.token_scale;
      x[half] = {x[half].x * s * f.x, x[half].y * s * f.y, x[half].z * s * f.z,
                 x[half].w * s * f.w};
    }
    add(x[0], biases_.at[0]);
    add(x[1], biases_.at[1]);
    if constexpr (kEnding == Ending::gated_sum) {
      add(x[0], residual.at[0]);
      add(x[1], residual.at[1]);
    }
    if constexpr (kGated) {
      x[0] = {gate_(x[0].x, x[1].x), gate_(x[0].y, x[1].y), gate_(x[0].z, x[1].z),
              gate_(x[0].w, x[1].w)};
    }
    if constexpr (kEnding == Ending::gated_to_fp8) {
      store_fp8(chunk, x[0]);
    } else {
      store(chunk, x, residual);
    }
  }

  // Four threads have a run. Those with columns 8 apart swap two, which gives each a quad.
  __device__ void store_fp8(int chunk, float4 x) const {
    const float f = out_factor_;
    const uint32_t own = fp8_quad({x.x * f, x.y * f, x.z * f, x.w * f});
    const uint32_t other = __shfl_xor_sync(kAllLanes, own, 2);
    const int place = thread() % 4;
    const int quad = place % 2 * 2 + place / 2;
    store_if(has(chunk, 0),
             static_cast<uint8_t*>(args_.out) + offset(chunk, 0) + 4 * (quad - place),
             __byte_perm(own, other, place < 2 ? 0x5140 : 0x3726));
  }

  __device__ void store(int chunk, float4 (&x)[2], const Halves& residual) const {
#pragma unroll
    for (int half = 0; half < (kGated ? 1 : 2); ++half) {
      if constexpr (kEnding == Ending::residual) add(x[half], residual.at[half]);
      if constexpr (kEnding == Ending::wide) {
        store_if(has(chunk, half), static_cast<float*>(args_.out) + offset(chunk, half), x[half]);
      } else {
        store_if(has(chunk, half), static_cast<T*>(args_.out) + offset(chunk, half),
                 uint2{pair_of<T>(x[half].x, x[half].y), pair_of<T>(x[half].z, x[half].w)});
      }
    }
  }

  // For an `if`, the compiler would branch around the arithmetic too.
  __device__ static void store_if(bool wanted, float* to, float4 x) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.f32 [%1], {%2, %3, %4, %5}; }" ::"r"(
            int{wanted}),
        "l"(to), "f"(x.x), "f"(x.y), "f"(x.z), "f"(x.w)
        : "memory");
  }

  __device__ static void store_if(bool wanted, T* to, uint2 x) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.u32 [%1], {%2, %3}; }" ::"r"(
            int{wanted}),
        "l"(to), "r"(x.x), "r"(x.y)
        : "memory");
  }

  __device__ static void store_if(bool wanted, uint8_t* to, uint32_t x) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.u32 [%1], %2; }" ::"r"(int{wanted}),
        "l"(to), "r"(x)
        : "memory");
  }

  const LinearArgs& args_;
  int pitch_;
  SigmoidGate gate_;
  float out_factor_ = 1;
  int64_t offset_;
  int tokens_[2];  // From this thread's first on. None for a half that lies outside the output.
  int input_token_;
  int column_ = 0;
  Halves biases_{};
  float4 factors_[2] = {};
};

template <typename T, typename Product, int kSums>
__device__ void write_tile(const LinearArgs& args, const Task& task, int group,
                           const float (&sums)[kSums], TurningSpace& space) {
  if (Product::kInFp8 && args.out_scale != 0) {
    TileWriter<T, Ending::gated_to_fp8, Product>(args, task, group).write(sums, space);
  } else if (!Product::kQuantized && args.companion.terms != nullptr) {
    TileWriter<T, Ending::gated_sum, Product>(args, task, group).write(sums, space);
  } else if (args.epilogue.gated) {
    TileWriter<T, Ending::gated, Product>(args, task, group).write(sums, space);
  } else if (args.epilogue.wide) {
    TileWriter<T, Ending::wide, Product>(args, task, group).write(sums, space);
  } else if (args.epilogue.residual != nullptr) {
    TileWriter<T, Ending::residual, Product>(args, task, group).write(sums, space);
  } else {
    TileWriter<T, Ending::plain, Product>(args, task, group).write(sums, space);
  }
}

}  // namespace quire::cuda
