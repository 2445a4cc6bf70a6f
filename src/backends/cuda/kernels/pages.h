#pragma once

#include <span>

#include "backends/cuda/kernels/queue.h"
#include "base/ids.h"

namespace quire::cuda {

// The cache, laid out [unit][page].
struct PageMemory {
  std::byte* data;
  int pages;
  int units;
  size_t unit_bytes;

  constexpr size_t page_bytes() const { return units * unit_bytes; }
};

inline constexpr int kMostMovedPages = 256;

// Between pages of the cache and device memory in which they lie whole, one after another.
void pack_pages(const Queue& queue, const PageMemory& cache, std::span<const PageId> pages,
                std::byte* packed);
void unpack_pages(const Queue& queue, const PageMemory& cache, std::span<const PageId> pages,
                  std::byte* packed);

}  // namespace quire::cuda
