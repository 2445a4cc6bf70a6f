#pragma once

#include "backends/cuda/kernels/heads.cuh"
#include "backends/cuda/kernels/hopper/tensor_map.h"
#include "backends/cuda/kernels/hopper/transfers.cuh"
#include "backends/cuda/kernels/hopper/warpgroup.cuh"

namespace quire::cuda {

inline constexpr int kSlabColumns = 64;

// That a head of the cache fills. The copy engine takes two bytes of fp8 for one column.
template <int kDim, typename Element>
inline constexpr int kCachedSlabs = ceil_div(kDim * int{sizeof(Element)} / 2, kSlabColumns);

// Heads in shared memory as the copy engine leaves them: in slabs of columns, each swizzled.
template <typename T, int kRows, int kDim>
struct alignas(1024) SwizzledHeads {
  static constexpr int kSlabs = kDim / kSlabColumns;

  T slabs[kSlabs][kRows][kSlabColumns];

  __device__ T* at(int row, int column) {
    return &slabs[column / kSlabColumns][row][column % kSlabColumns ^ row % 8 * kPack];
  }

  __device__ uint32_t address(int slab, int row = 0) const {
    return shared_address(slabs[slab][row]);
  }

  // By one warp, for rows that arrived in fp8, from a multiple of 8 on. Each lane takes a pack at a
  // time.
  template <int kCount>
  __device__ void widen(int first_row, Fp8 type) {
    constexpr int kLanes = kDim / kPack;
    constexpr int kStride = kWarp / kLanes;
    constexpr int kAtOnce = 4;
    constexpr int kRowBytes = sizeof(slabs[0][0]);
    const unsigned column = threadIdx.x % kLanes * kPack;
    const unsigned row = threadIdx.x % kWarp / kLanes;
    const uint32_t from = shared_address(at(row, column / 2)) + first_row * kRowBytes;
    const uint32_t to = shared_address(at(row, column)) + first_row * kRowBytes;
    const auto below = [](uint32_t address, int rows) {
      return __cvta_shared_to_generic((address ^ rows % 8 * sizeof(Pack<T>)) + rows * kRowBytes);
    };
#pragma unroll
    for (int done = 0; done < kCount; done += kAtOnce * kStride) {
      uint2 bytes[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        bytes[i] = *static_cast<const uint2*>(below(from, done + i * kStride));
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        store_pack(static_cast<T*>(below(to, done + i * kStride)), widened<T>(bytes[i], type));
    }
  }

  // By kThreads together, from `first` to the end of its kKeyTile rows. The rest of a page holds
  // anything, and NaN would survive a weight of zero.
  template <int kThreads>
  __device__ void clear_tail(int first) {
    constexpr int kPacks = kDim / kPack;
    const int end = round_up(first, kKeyTile) * kPacks;
    for (int i = first * kPacks + threadIdx.x % kThreads; i < end; i += kThreads) {
      *reinterpret_cast<uint4*>(at(i / kPacks, i % kPacks * kPack)) = {};
    }
  }
};

// One layer's cache, for the copy engine.
class MappedCache {
 public:
  static constexpr int kNoPage = -1;  // It reads as zeros.

  MappedCache(const AttentionArgs& args, const Rows& rows)
      : page_layers_(static_cast<int>(args.page_elements / args.head_dim >> rows.page_shift)),
        map_(map_tensor(args.cache,
                        {args.head_dim / (args.is_narrow ? 2 : 1), 1 << rows.page_shift,
                         (args.pages - 1) * page_layers_ + 2 * args.key_heads},
                        {kSlabColumns, kKeyTile, 1})),
        page_size_(1 << rows.page_shift) {}

  __device__ const CUtensorMap& map() const { return map_; }

  // One slab of the kKeyTile positions from `key` on, which are in `page`. A box may be moved up
  // from there, and what then lies before the page is not read, and arrives as zeros.
  __device__ Box box(int page, int key, int key_head, Half half, int slab) const {
    return {&map_, slab * kSlabColumns, key & page_size_ - 1,
            page * page_layers_ + 2 * key_head + static_cast<int>(half)};
  }

 private:
  int page_layers_;
  CUtensorMap map_;
  int page_size_;
};

}  // namespace quire::cuda
