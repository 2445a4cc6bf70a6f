#pragma once

// What both attention kernels do to a token's heads: norm, rotation, and the way to and from pages.

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/tensor_core.cuh"

namespace quire::cuda {

// A head's row in shared memory. The extra pack puts each row in other banks.
template <int kDim>
inline constexpr int kHeadPitch = kDim + kPack;

// Calls `body.operator()<T, kDim>()` with the element type and the padded head size.
template <typename Body>
void with_head(const Queue& queue, int head_dim, Body body) {
  with_type(queue, [&]<typename T>() {
    if (head_dim <= 64) {
      body.template operator()<T, 64>();
    } else if (head_dim <= 128) {
      body.template operator()<T, 128>();
    } else {
      body.template operator()<T, kMaxHeadDim>();
    }
  });
}

// The norms and the rotation for one position. It lives in shared memory.
template <typename T, int kDim>
class HeadTransform {
 public:
  // By the whole block, with a barrier before `apply`. It needs nothing from earlier kernels.
  __device__ void prepare(const AttentionArgs& args, int position) {
    for (int i = threadIdx.x; i < args.rope.count; i += blockDim.x) {
      // Whole turns come off in double precision, since angles reach into the millions.
      const double turns = static_cast<float>(position) * args.rope.frequencies[i] * (M_1_PI / 2);
      float sine, cosine;
      sincospif(static_cast<float>(2 * (turns - rint(turns))), &sine, &cosine);
      rotations_[i] = {cosine * args.rope.scale, sine * args.rope.scale};
    }
    for (int i = threadIdx.x; i < args.head_dim; i += blockDim.x) {
      scales_[0][i] = scale_at(args.query_norm, i);
      scales_[1][i] = scale_at(args.key_norm, i);
    }
  }

  // By one warp, in place.
  __device__ void apply(const AttentionArgs& args, bool is_key, T* head) const {
    const float factor = norm_factor(is_key ? args.key_norm : args.query_norm, head, args.head_dim);
    const auto normed = [&](int i) {
      return static_cast<float>(head[i]) * factor * static_cast<float>(scales_[is_key][i]);
    };
    const int pairs = args.rope.count;
    for (int i = lane_index(); i < pairs; i += kWarp) {
      const float x = normed(i);
      const float y = normed(i + pairs);
      const float2 rotation = rotations_[i];
      head[i] = static_cast<T>(x * rotation.x - y * rotation.y);
      head[i + pairs] = static_cast<T>(y * rotation.x + x * rotation.y);
    }
    for (int i = 2 * pairs + lane_index(); i < args.head_dim; i += kWarp) {
      head[i] = static_cast<T>(normed(i));
    }
  }

 private:
  __device__ static T scale_at(NormArgs norm, int i) {
    return norm.scale == nullptr ? static_cast<T>(1.0F) : static_cast<const T*>(norm.scale)[i];
  }

  __device__ static float norm_factor(NormArgs norm, const T* head, int head_dim) {
    if (norm.scale == nullptr) return 1;
    float sum = 0;
    for (int i = lane_index(); i < head_dim; i += kWarp) {
      const auto x = static_cast<float>(head[i]);
      sum += x * x;
    }
    __syncwarp();
    return rsqrtf(warp_sum(sum) / head_dim + norm.epsilon);
  }

  float2 rotations_[kDim / 2];
  T scales_[2][kDim];
};

enum class Half { keys, values };

inline constexpr int kKeyTile = 16;

// One row's pages of one layer's cache.
template <typename T>
class PagedCache {
 public:
  __device__ PagedCache(const AttentionArgs& args, const Rows& rows, RowId row)
      : args_(args), pages_(rows.pages_of(row)), shift_(rows.page_shift) {}

  __device__ int page_at(int position) const { return raw(pages_[position >> shift_]); }

  __device__ T* head_at(int page, int position, int key_head, Half half) const {
    const int page_size = 1 << shift_;
    const int page_elements = 2 * args_.key_heads * page_size * args_.head_dim;
    const int row =
        (2 * key_head + static_cast<int>(half)) * page_size + (position & page_size - 1);
    return static_cast<T*>(args_.cache) + int64_t{page} * page_elements + row * args_.head_dim;
  }

  // The page of each of the kKeyTile positions from `first` on, one to a lane, or -1 from `end` on.
  __device__ int look_up(int first, int end) const {
    const int position = first + lane_index() % kKeyTile;
    return position < end ? page_at(position) : -1;
  }

  // A warp starts to copy those positions to shared memory. Zeros stand in for whatever lies past
  // the end, which may be NaN and would survive a weight of zero.
  template <int kDim, Fetch kFetch = Fetch::least>
  __device__ void fetch(int pages, int first, int key_head, Half half, T* tile) const {
    constexpr int kLanesPerRow = 8;  // One cache line.
    const int lane = lane_index();
    const auto own_head = reinterpret_cast<uintptr_t>(
        head_at(max(pages, 0), first + lane % kKeyTile, key_head, half));
    const unsigned present = __ballot_sync(kAllLanes, pages >= 0);
#pragma unroll
    for (int rows = 0; rows < kKeyTile; rows += kWarp / kLanesPerRow) {
      const int row = rows + lane / kLanesPerRow;
      const T* head = reinterpret_cast<const T*>(__shfl_sync(kAllLanes, own_head, row));
#pragma unroll
      for (int columns = 0; columns < kDim; columns += kLanesPerRow * kPack) {
        const int column = columns + lane % kLanesPerRow * kPack;
        const bool inside = column < args_.head_dim;
        copy_async<kFetch>(tile + row * kHeadPitch<kDim> + column, head + (inside ? column : 0),
                           inside && (present >> row & 1) != 0);
      }
    }
  }

 private:
  const AttentionArgs& args_;
  const PageId* pages_;
  int shift_;
};

}  // namespace quire::cuda
