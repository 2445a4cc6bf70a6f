#pragma once

#include "backends/cuda/kernels/pages.h"
#include "backends/cuda/pinned_memory.h"
#include "backends/cuda/runtime.h"
#include "base/job_thread.h"
#include "program/page_copies.h"

namespace quire::cuda {

// Copies pages beside the steps, on a thread of its own.
//
// A page's units lie far apart, and the bus wants long runs. So a kernel packs some pages into a
// buffer on the device, and the copy engine takes them from there. The bus carries both ways at
// once, so pages come in while those that they replace are still going out.
class PageCopier {
 public:
  // `steps` is where they run.
  PageCopier(const Queue& steps, const PageMemory& cache);

  void allocate_host_pages(int pages);
  void copy(PageCopies copies, CopyListener done);

 private:
  struct Move {
    PageId page;
    std::byte* place;  // On the host.
  };

  // One of the two directions.
  struct Lane {
    Lane(const Queue& steps, std::byte* memory, bool outward);

    Stream stream;
    Queue queue;
    std::byte* buffer;
    bool is_outward;
  };

  std::vector<Move> list(std::span<const PageCopy> copies, std::span<const PageId> pages,
                         const std::byte* memory) const;
  void run(std::span<const Move> out, std::span<const Move> in) const;
  // Takes one buffer's worth off `moves`.
  void advance(const Lane& lane, std::span<const Move>& moves) const;

  cudaStream_t steps_;
  PageMemory cache_;
  size_t buffer_pages_;
  Arena arena_;
  Lane out_;
  Lane in_;
  Event gone_out_ = make_event();
  LargePinnedMemory host_pages_;
  JobThread thread_;  // Last, as its jobs use the rest.
};

}  // namespace quire::cuda
