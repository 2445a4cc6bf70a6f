#pragma once

#include "backends/cuda/kernels/pages.h"
#include "backends/cuda/pinned_memory.h"
#include "backends/cuda/runtime.h"
#include "base/job_thread.h"
#include "program/page_copies.h"

namespace quire::cuda {

// Copies pages beside the steps, with a stream and a thread of its own.
//
// A page's units lie far apart, and the bus wants long runs. So a kernel packs some pages into a
// buffer on the device, and the copy engine takes them from there.
class PageCopier {
 public:
  // `steps` is where they run.
  PageCopier(const Queue& steps, const PageMemory& cache);

  void allocate_host_pages(int pages);
  void copy(PageCopies copies, CopyListener done);

 private:
  enum class Direction { out, in };

  // Pages, and where each lies on the host.
  struct Route {
    std::vector<PageId> pages;
    std::vector<std::byte*> places;
  };

  Route route_of(std::span<const PageCopy> copies) const;
  Route route_of(std::span<const PageId> pages, const std::byte* memory) const;
  void move(const Route& route, Direction direction) const;
  void cross_bus(std::span<std::byte* const> places, Direction direction) const;

  cudaStream_t steps_;
  Stream stream_;
  Queue queue_;
  PageMemory cache_;
  size_t buffer_pages_;
  Arena arena_;
  std::byte* buffer_;
  LargePinnedMemory host_pages_;
  JobThread thread_;  // Last, as its jobs use the rest.
};

}  // namespace quire::cuda
