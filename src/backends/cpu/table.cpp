#include "backends/cpu/table.h"

#include <algorithm>

#include "base/rounding.h"

namespace quire::cpu {

void Table::load(const WeightSource& source, ThreadPool& pool) {
  constexpr int kRowsPerTask = 256;
  memory_ = Reservation(bytes(), Reservation::Pages::huge);
  pool.for_each(ceil_div(weight_.rows, kRowsPerTask), [&](int task, int) {
    const int first = task * kRowsPerTask;
    const int count = std::min(kRowsPerTask, weight_.rows - first);
    source.read(weight_, first, dtype_,
                {memory_.data() + first * row_bytes(), count * row_bytes()});
  });
}

void Table::read_row(int row, std::span<float> out) const {
  convert({memory_.data() + row * row_bytes(), row_bytes()}, dtype_, std::as_writable_bytes(out),
          DType::f32);
}

}  // namespace quire::cpu
