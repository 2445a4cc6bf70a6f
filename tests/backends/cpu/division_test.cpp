// How work and memory are shared out on machines far larger than the one that runs the test.

#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backends/cpu/linear_plan.h"
#include "backends/cpu/memory.h"
#include "base/affinity.h"
#include "base/machine.h"

namespace quire::cpu {
namespace {

// The share of the time that threads work, if each task goes to the thread that is free first.
double busy_share(const LinearPlan& plan, int threads) {
  std::vector<int64_t> loads(threads);
  for (int task = 0; task < plan.tasks(); ++task) {
    const Share tiles = plan.tiles_of(task);
    const int rows = plan.rows_of(tiles.end - 1).end - plan.rows_of(tiles.first).first;
    *std::ranges::min_element(loads) += int64_t{rows} * plan.panels_of(task).size();
  }
  return static_cast<double>(plan.rows) * plan.panels / threads /
         static_cast<double>(std::ranges::max(loads));
}

double busy_share(int threads, int rows, int columns) {
  const Kernels kernels{.dtype = DType::bf16, .lanes = 16, .tile_rows = 12, .plain = {2 * kChunk}};
  const PackedMatrix weights{DType::bf16, false, 4096, 32, columns / 32};
  return busy_share(LinearPlan(kernels, threads, weights, rows), threads);
}

// The widths are those of Llama-3.1-8B, and then those of Qwen3-0.6B.
TEST(CpuDivision, ProductsKeepSixtyFourThreadsBusy) {
  for (const int rows : {1, 2, 8, 16, 64, 100, 512, 2048}) {
    for (const int columns : {4096, 6144, 28672, 128256, 1024, 151936}) {
      const bool has_too_few_panels = columns == 1024 && rows <= 12;
      EXPECT_GE(busy_share(64, rows, columns), has_too_few_panels ? 0.5 : 0.8)
          << rows << " x " << columns;
    }
  }
}

TEST(CpuDivision, MemoryIsInterleaved) {
  const Reservation memory(1 << 20);
  const std::vector<int> nodes = memory_nodes(allowed_processors());
  if (!interleave({memory.data(), memory.size()}, nodes))
    GTEST_SKIP() << "the system has no NUMA policies";
  int policy = MPOL_DEFAULT;
  ASSERT_EQ(syscall(SYS_get_mempolicy, &policy, nullptr, 0, memory.data(), MPOL_F_ADDR), 0);
  EXPECT_EQ(policy, MPOL_INTERLEAVE);
}

}  // namespace
}  // namespace quire::cpu
