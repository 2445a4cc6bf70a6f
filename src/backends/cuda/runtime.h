#pragma once

// Owners of what the CUDA runtime hands out.

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "backends/cuda/kernels/queue.h"

namespace quire::cuda {

template <auto kDestroy>
struct Destroyer {
  template <typename T>
  void operator()(T* handle) const {
    kDestroy(handle);
  }
};

template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using Recording = Owned<cudaGraph_t, cudaGraphDestroy>;
using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;
using PinnedMemory = Owned<std::byte*, cudaFreeHost>;

Stream make_stream(int priority = 0);
Event make_event(unsigned flags = cudaEventDisableTiming);

// Host memory that kernels can reach at the same address.
PinnedMemory allocate_pinned(size_t bytes);

// Records what `launches` puts on the stream, without running it.
Graph record_graph(cudaStream_t stream, const std::function<void()>& launches);

// Its two halves. Only the second takes GPU memory.
Recording record_launches(cudaStream_t stream, const std::function<void()>& launches);
Graph build_graph(cudaStream_t stream, const Recording& recording);

// Runs what `launches` puts on the stream, and returns the seconds that it took there.
double time_launches(cudaStream_t stream, const std::function<void()>& launches);

struct MemoryStatus {
  size_t free;
  size_t total;
};

MemoryStatus memory_status();

// "14.96 GiB"
std::string gibibytes(size_t bytes);

inline constexpr std::string_view kActivations =
    "activations (--max-num-batched-tokens and --max-num-seqs set their size)";

// Throws an Error with the sizes if the GPU has not that much room for `purpose`.
void require_memory(size_t bytes, std::string_view purpose);

// Device memory that is freed all together.
class Arena {
 public:
  // Every byte starts as `fill`.
  template <typename T = std::byte>
  T* allocate(size_t count, std::string_view purpose, int fill = 0) {
    return static_cast<T*>(allocate_bytes(count * sizeof(T), purpose, fill));
  }

  template <typename T>
  T* upload(const std::vector<T>& elements, std::string_view purpose) {
    T* memory = allocate<T>(elements.size(), purpose);
    check(cudaMemcpy(memory, elements.data(), elements.size() * sizeof(T), cudaMemcpyHostToDevice),
          "copying a table");
    return memory;
  }

 private:
  void* allocate_bytes(size_t bytes, std::string_view purpose, int fill);

  std::vector<Owned<void*, cudaFree>> blocks_;
};

}  // namespace quire::cuda
