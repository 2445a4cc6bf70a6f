#pragma once

// How weights reach the streaming Linear. streaming.cuh says what `Slices` has.

#include "backends/cuda/kernels/hopper/transfers.cuh"
#include "backends/cuda/kernels/linear.h"
#include "backends/cuda/kernels/unpack.cuh"

namespace quire::cuda::streaming {

#if __CUDA_ARCH__ >= 900
inline constexpr bool kHasCopyEngine = true;
#else
inline constexpr bool kHasCopyEngine = false;
#endif

// One warp's slices of all the block's tiles, in order. Where it can, it leaves them to the copy
// engine. The inputs then need not wait behind them, and are made ready while the ring fills.
template <typename Slices>
class SliceStream {
 public:
  __device__ SliceStream(const LinearArgs& args, int tiles, int slices, std::byte* ring,
                         const void* barriers)
      : args_(args),
        tiles_(warp_ < slices ? tiles : 0),
        slices_(slices),
        ring_(ring + warp_ * Slices::kStages * Slices::bytes(args)),
        barriers_(shared_address(barriers) + warp_ * Slices::kStages * Barrier::kBytes) {
    if constexpr (kInBulk) {
      if (lane_index() < Slices::kStages) landed(lane_index()).init(1);
      publish_barriers();
    }
#pragma unroll 1
    for (int stage = 0; stage < Slices::kStages; ++stage) advance();
  }

  // Calls `visit(slice)` for this warp's slices of a tile.
  template <typename Visit>
  __device__ void each_slice(Visit visit) const {
#pragma unroll 1
    for (int slice = warp_; slice < slices_; slice += Slices::kWarps) visit(slice);
  }

  __device__ const std::byte* front() const {
    if constexpr (kInBulk) {
      landed(stage_).await(lap_parity_);
    } else {
      await_copies<Slices::kStages - 1>();
      __syncwarp();
    }
    return place();
  }

  // Refills the front stage, which becomes the back.
  __device__ void advance() {
    __syncwarp();
    if (tile_ < tiles_) fetch();
    if constexpr (!kInBulk) commit_copies();
    if (++stage_ == Slices::kStages) {
      stage_ = 0;
      lap_parity_ ^= 1;
    }
    slice_ += Slices::kWarps;
    if (slice_ >= slices_) {
      slice_ = warp_;
      tile_ += gridDim.x;
    }
  }

 private:
  static constexpr bool kInBulk = Slices::kSlabs > 0 && kHasCopyEngine;

  __device__ std::byte* place() const { return ring_ + stage_ * Slices::bytes(args_); }
  __device__ Barrier landed(int stage) const { return {barriers_ + stage * Barrier::kBytes}; }

  __device__ void fetch() const {
    if constexpr (Slices::kSlabs > 0) {
      const int slab_bytes = Slices::bytes(args_) / Slices::kSlabs;
      const int first = slice_ * Slices::kSlabs;
      const int count = Slices::kSlabs == 1 ? 1 : min(Slices::kSlabs, args_.bands.slabs - first);
      const uint32_t index = tile_ * args_.bands.slabs + first;
      const auto* from = static_cast<const std::byte*>(args_.weight) + uint64_t{index} * slab_bytes;
      if constexpr (kInBulk) {
        if (!is_elected()) return;
        landed(stage_).arrive_expecting(count * slab_bytes);
        copy_bulk(shared_address(place()), from, count * slab_bytes, landed(stage_),
                  cache_policy(true));
      } else {
        for (int i = 0; i < count; ++i)
          copy_slab(place() + i * slab_bytes, from + i * slab_bytes, slab_bytes);
      }
    } else {
      Slices::fetch(args_, tile_, slice_, place());
    }
  }

  const LinearArgs& args_;
  // The shuffle tells the compiler that a warp's threads agree, which makes the rest scalar code.
  int warp_ = __shfl_sync(kAllLanes, warp_index(), 0);
  int tiles_;
  int slices_;
  std::byte* ring_;
  uint32_t barriers_;
  int stage_ = 0;
  uint32_t lap_parity_ = 1;  // The first lap only fills the ring.
  int tile_ = blockIdx.x;    // Of the next slice to fetch.
  int slice_ = warp_;
};

}  // namespace quire::cuda::streaming
