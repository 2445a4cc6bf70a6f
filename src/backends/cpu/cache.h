#pragma once

#include <span>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/rows.h"
#include "program/program.h"

namespace quire::cpu {

// The keys and values of all layers.
//
// Pages are grouped into slabs, laid out [slab][layer][head][page][strip]. So a head's history lies
// in long runs, which stream well, and yet the first pages to be used touch only the first slabs.
class Cache {
 public:
  // Throws an Error if the kernels cannot use the page size or a head size.
  Cache(std::span<const CacheSpec> specs, DType dtype, int page_size);

  size_t page_bytes() const { return strip_bytes_of_all_heads_ * (page_size_ / kStrip); }
  void allocate(int pages);

  // The strip that holds a position of a row.
  std::byte* strip(CacheId layer, int head, const Row& row, int position) const;

 private:
  // Within one strip of every head.
  struct Layer {
    size_t offset;
    size_t strip_bytes;
  };

  int page_size_;
  int pages_ = 0;
  std::vector<Layer> layers_;
  size_t strip_bytes_of_all_heads_ = 0;
  Reservation memory_;
};

}  // namespace quire::cpu
