#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/kernels/kernels.h"
#include "base/thread_pool.h"

namespace quire::cpu {

// What every op computes with.
struct Processor {
  Processor(const Kernels& kernels, int threads, std::vector<int> processors = {})
      : kernels(kernels), pool(threads, std::move(processors)) {}

  Kernels kernels;
  ThreadPool pool;

  // Calls `work(row)` for each row, for light work on `width` elements. A few rows stay on the
  // calling thread, which is quicker than handing them over.
  template <typename Work>
  void for_each_row(int rows, int width, const Work& work) {
    constexpr int kElementsPerTask = 16384;
    const int rows_per_task = ceil_div(kElementsPerTask, width);
    pool.for_each(ceil_div(rows, rows_per_task), [&](int task, int) {
      const int end = std::min(rows, (task + 1) * rows_per_task);
      for (int row = task * rows_per_task; row < end; ++row) work(row);
    });
  }
};

// Part `index` of `total` things that are divided as evenly as can be.
struct Share {
  Share(int total, int parts, int index)
      : first(static_cast<int>(int64_t{total} * index / parts)),
        end(static_cast<int>(int64_t{total} * (index + 1) / parts)) {}

  int size() const { return end - first; }

  int first;
  int end;
};

}  // namespace quire::cpu
