#include "backends/cuda/uploads.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

namespace quire::cuda {

void carry_out(std::span<const Upload> uploads, const WeightSource& source) {
  constexpr size_t kMaxLoaders = 16;
  size_t buffer_bytes = 0;
  for (const Upload& upload : uploads) buffer_bytes = std::max(buffer_bytes, upload.bytes);
  buffer_bytes = round_up(buffer_bytes, 4096);
  const size_t count = std::clamp<size_t>(std::thread::hardware_concurrency(), 2, kMaxLoaders);
  const PinnedMemory buffers = allocate_pinned(count * buffer_bytes);

  std::atomic<size_t> next = 0;
  const auto work = [&](std::byte* buffer) {
    try {
      const Stream stream = make_stream();
      for (size_t i = next++; i < uploads.size(); i = next++) {
        uploads[i].run(source, buffer, stream.get());
        check(cudaStreamSynchronize(stream.get()), "copying weights");
      }
    } catch (...) {
      next = uploads.size();  // Stops the others.
      throw;
    }
  };
  std::vector<std::future<void>> loaders;
  loaders.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    loaders.push_back(std::async(std::launch::async, work, buffers.get() + i * buffer_bytes));
  }
  for (std::future<void>& loader : loaders) loader.get();
}

}  // namespace quire::cuda
