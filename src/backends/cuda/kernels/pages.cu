#include <algorithm>
#include <array>

#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/pages.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWordsPerThread = 8;

using PageList = std::array<PageId, kMostMovedPages>;

template <bool kPacks>
__global__ void move_kernel(PageMemory cache, const __grid_constant__ PageList pages,
                            uint4* packed) {
  const int64_t words = cache.unit_bytes / sizeof(uint4);
  const int64_t unit = blockIdx.y;
  uint4* in_cache =
      reinterpret_cast<uint4*>(cache.data) + (unit * cache.pages + raw(pages[blockIdx.z])) * words;
  packed += (blockIdx.z * cache.units + unit) * words;
#pragma unroll 4
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < words; i += gridDim.x * kThreads) {
    if constexpr (kPacks) {
      packed[i] = in_cache[i];
    } else {
      in_cache[i] = packed[i];
    }
  }
}

template <bool kPacks>
void move_pages(const Queue& queue, const PageMemory& cache, std::span<const PageId> pages,
                std::byte* packed) {
  PageList list{};
  std::ranges::copy(pages, list.begin());
  const dim3 blocks(ceil_div(cache.unit_bytes, sizeof(uint4) * kThreads * kWordsPerThread),
                    cache.units, pages.size());
  launch<move_kernel<kPacks>>(queue.serial(), {blocks, kThreads}, cache, list,
                              reinterpret_cast<uint4*>(packed));
}

}  // namespace

void pack_pages(const Queue& queue, const PageMemory& cache, std::span<const PageId> pages,
                std::byte* packed) {
  move_pages<true>(queue, cache, pages, packed);
}

void unpack_pages(const Queue& queue, const PageMemory& cache, std::span<const PageId> pages,
                  std::byte* packed) {
  move_pages<false>(queue, cache, pages, packed);
}

}  // namespace quire::cuda
