#include "backends/cuda/pinned_memory.h"

#include <algorithm>
#include <cstring>

#include <sys/mman.h>

#include "backends/cuda/runtime.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/thread_pool.h"

namespace quire::cuda {

LargePinnedMemory::LargePinnedMemory(size_t bytes, std::string_view flag) : size_(bytes) {
  constexpr size_t kStretch = 8 << 20;
  const size_t length = round_up(bytes, kStretch);
  const size_t available = host_memory().available;
  void* address = length > available ? MAP_FAILED
                                     : mmap(nullptr, length, PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) {
    throw Error("out of host memory: {} more is needed for {}, and {} is available",
                gibibytes(bytes), flag, gibibytes(available));
  }
  memory_.reset(static_cast<std::byte*>(address), [length](std::byte* memory) {
    if (cudaHostUnregister(memory) != cudaSuccess) cudaGetLastError();
    munmap(memory, length);
  });
  madvise(address, length, MADV_HUGEPAGE);
  madvise(address, length, MADV_DONTFORK);
  ThreadPool(std::min(usable_cores(), 16))
      .for_each(static_cast<int>(length / kStretch),
                [&](int i, int) { std::memset(data() + i * kStretch, 0, kStretch); });
  check(cudaHostRegister(address, length, cudaHostRegisterMapped), "pinning host memory");
  void* on_device = nullptr;
  check(cudaHostGetDevicePointer(&on_device, address, 0), "pinning host memory");
  if (on_device != address) throw Error("{} needs a GPU that shares the host's addresses", flag);
}

}  // namespace quire::cuda
