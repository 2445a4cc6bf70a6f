#include "backends/cuda/runtime.h"

#include "base/error.h"

namespace quire::cuda {
namespace {

[[noreturn]] void out_of_memory(size_t bytes, std::string_view purpose) {
  const MemoryStatus memory = memory_status();
  throw Error("out of GPU memory: {} is needed for {}, and {} of {} is free", gibibytes(bytes),
              purpose, gibibytes(memory.free), gibibytes(memory.total));
}

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status != cudaSuccess) {
    throw Error("CUDA failed while {}: {}", doing, cudaGetErrorString(status));
  }
}

Stream make_stream(int priority) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority),
        "creating a stream");
  return Stream(stream);
}

Event make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "creating an event");
  return Event(event);
}

PinnedMemory allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "pinning host memory");
  return PinnedMemory(static_cast<std::byte*>(memory));
}

Recording record_launches(cudaStream_t stream, const std::function<void()>& launches) {
  // Relaxed, because kernels are loaded when they are first launched.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "recording a graph");
  launches();
  cudaGraph_t recording = nullptr;
  check(cudaStreamEndCapture(stream, &recording), "recording a graph");
  return Recording(recording);
}

Graph build_graph(cudaStream_t stream, const Recording& recording) {
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, recording.get()), "building a graph");
  Graph graph(executable);
  check(cudaGraphUpload(executable, stream), "uploading a graph");
  return graph;
}

Graph record_graph(cudaStream_t stream, const std::function<void()>& launches) {
  return build_graph(stream, record_launches(stream, launches));
}

double time_launches(cudaStream_t stream, const std::function<void()>& launches) {
  constexpr auto kDoing = "timing kernels";
  const Event start = make_event(cudaEventDefault);
  const Event end = make_event(cudaEventDefault);
  check(cudaEventRecord(start.get(), stream), kDoing);
  launches();
  check(cudaEventRecord(end.get(), stream), kDoing);
  check(cudaEventSynchronize(end.get()), kDoing);
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), kDoing);
  return milliseconds / 1e3;
}

MemoryStatus memory_status() {
  MemoryStatus memory{};
  check(cudaMemGetInfo(&memory.free, &memory.total), "asking for the free memory");
  return memory;
}

std::string gibibytes(size_t bytes) {
  return fmt::format("{:.2f} GiB", static_cast<double>(bytes) * 0x1p-30);
}

void require_memory(size_t bytes, std::string_view purpose) {
  if (bytes > memory_status().free) out_of_memory(bytes, purpose);
}

void* Arena::allocate_bytes(size_t bytes, std::string_view purpose, int fill) {
  if (bytes == 0) return nullptr;
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // Clears it, or the next launch would seem to have failed.
    out_of_memory(bytes, purpose);
  }
  check(status, "allocating memory");
  blocks_.emplace_back(memory);
  check(cudaMemset(memory, fill, bytes), "clearing memory");
  check(cudaStreamSynchronize(nullptr), "clearing memory");
  return memory;
}

}  // namespace quire::cuda
