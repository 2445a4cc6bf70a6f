#include "backends/cuda/peaks.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <thread>

#include "backends/cuda/gemm.h"
#include "backends/cuda/kernels/probe.h"

namespace quire::cuda {

double measure_bandwidth(const Gpu& gpu) {
  constexpr size_t kMebibyte = 1 << 20;
  const size_t bytes = std::min<size_t>(8192, memory_status().free / 2 / kMebibyte) * kMebibyte;
  Arena arena;
  void* memory = arena.allocate(bytes, "measuring the bandwidth");
  const Stream stream = make_stream();
  const Queue queue{stream.get(), DType::bf16, gpu};
  fill_with_noise(queue, memory, bytes);
  // Straight after heavy work an H100 runs this read 16% slower, which is not the memory's limit.
  std::this_thread::sleep_for(std::chrono::seconds(1));

  double best = std::numeric_limits<double>::max();
  for (int i = 0; i < 10; ++i) {
    best = std::min(best, time_launches(queue.stream, [&] { read_through(queue, memory, bytes); }));
  }
  return static_cast<double>(bytes) / best;
}

double measure_arithmetic(const Gpu& gpu, DType dtype) {
  constexpr int kSide = 8192;
  constexpr size_t kSize = size_t{kSide} * kSide;
  constexpr int kProducts = 200;
  Arena arena;
  auto* matrices = arena.allocate<uint16_t>(3 * kSize, "measuring the arithmetic");
  const Stream stream = make_stream();
  const Queue queue{stream.get(), dtype, gpu};
  fill_with_values(queue, matrices, 2 * kSize);
  Gemm gemm(queue, arena);
  const auto multiply = [&] {
    for (int i = 0; i < kProducts; ++i) {
      gemm.run({kSide, kSide, kSide, matrices, matrices + kSize, false, nullptr, nullptr,
                matrices + 2 * kSize});
    }
  };
  multiply();
  return 2.0 * kProducts * kSize * kSide / time_launches(queue.stream, multiply);
}

}  // namespace quire::cuda
