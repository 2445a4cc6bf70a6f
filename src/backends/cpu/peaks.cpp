#include "backends/cpu/peaks.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <vector>

#include "backends/cpu/memory.h"
#include "base/error.h"
#include "base/machine.h"

namespace quire::cpu {
namespace {

constexpr size_t kPieceBytes = size_t{2} << 20;
constexpr int kRounds = 6;

// Far more than the caches, which grow with the number of cores.
int count_pieces(int threads) {
  const size_t wanted = std::max(size_t{1} << 30, threads * (size_t{64} << 20));
  const size_t bytes = std::min(wanted, host_memory().available / 2);
  return std::max(static_cast<int>(bytes / kPieceBytes), 1);
}

}  // namespace

double measure_read_bandwidth(Processor& processor) {
  const Pin pin = processor.pool.pin_caller();
  const int pieces = count_pieces(processor.pool.size());
  const Reservation memory(pieces * kPieceBytes, Reservation::Pages::huge);
  const auto piece = [&](int index) {
    return std::span(memory.data() + index * kPieceBytes, kPieceBytes);
  };
  // Pages that were never written would all be one page of zeros.
  processor.pool.for_each(pieces,
                          [&](int index, int) { std::ranges::fill(piece(index), std::byte{1}); });

  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
    // Processors differ in how many streams it takes to keep a core's prefetchers busy.
    for (const int streams : {1, 2, 4, 8}) {
      const auto start = std::chrono::steady_clock::now();
      processor.pool.for_each(pieces, [&](int index, int) {
        QUIRE_CHECK(processor.kernels.read_through(piece(index), streams) == 0x01010101U);
      });
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      best = std::max(best, static_cast<double>(memory.size()) / time.count());
    }
  }
  return best;
}

double measure_multiplications(Processor& processor) {
  const Pin pin = processor.pool.pin_caller();
  // Long enough for the clock to settle at what wide vectors allow.
  constexpr int kRoundsPerTask = 1 << 18;
  std::vector<double> operations(size_t{32} * processor.pool.size());
  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    processor.pool.for_each(static_cast<int>(operations.size()), [&](int index, int) {
      operations[index] = processor.kernels.multiply_in_place(kRoundsPerTask);
    });
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, std::reduce(operations.begin(), operations.end()) / time.count());
  }
  return best;
}

}  // namespace quire::cpu
