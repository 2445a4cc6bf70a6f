#pragma once

#include <span>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/rows.h"
#include "base/thread_pool.h"
#include "program/cache_layout.h"
#include "program/page_copies.h"
#include "program/program.h"

namespace quire::cpu {

size_t strip_size(const CacheSpec& spec, size_t element_bytes);

// The keys and values of all layers, and the recurrent states.
//
// A unit of a page is one head's strips. Pages are grouped into slabs, laid out [slab][unit][page].
// So a head's history lies in long runs, which stream well, and yet the first pages to be used
// touch only the first slabs.
class Cache {
 public:
  // Throws an Error if the kernels cannot use the page size or a head size.
  Cache(std::span<const CacheSpec> specs, DType dtype, int page_size, size_t state_floats = 0);

  const CacheLayout& layout() const { return plan_.layout; }
  size_t page_bytes() const { return plan_.page_bytes(); }
  void allocate(int pages);

  void allocate_host_pages(int pages);
  void copy(const PageCopies& copies, ThreadPool& pool) const;

  // The strip that holds a position of a row.
  std::byte* strip(CacheId layer, int head, const Row& row, int position) const;

  // A stretch of a sequence's state, from float `first` on: as it is before the span, and after.
  void read_state(const Batch::Sequence& sequence, size_t first, std::span<float> out) const;
  void write_state(const Batch::Sequence& sequence, size_t first, std::span<const float> in) const;

 private:
  struct Layer {
    size_t first_piece;
    size_t strip_bytes;
  };

  void read_page(PageId page, std::byte* out) const;
  void write_page(PageId page, const std::byte* in) const;
  std::byte* unit(PageId page, size_t index) const;
  // The floats from `first` to the end of their unit.
  std::span<float> state_at(const Row& row, int bank, size_t first) const;

  int page_size_;
  uint32_t slab_pages_ = 1;
  int pages_ = 0;
  std::vector<Layer> layers_;
  CachePlan plan_;
  Reservation memory_;
  Reservation host_pages_;
};

}  // namespace quire::cpu
