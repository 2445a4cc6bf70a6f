#pragma once

#include <span>

#include "backends/cpu/memory.h"
#include "base/thread_pool.h"
#include "program/backend.h"

namespace quire::cpu {

// An embedding that no product shares. Each row lies in one piece, which makes it quick to read.
class Table {
 public:
  // Takes no memory yet. `weight` must outlive this.
  Table(const WeightSpec& weight, DType dtype) : weight_(weight), dtype_(dtype) {}

  size_t bytes() const { return weight_.rows * row_bytes(); }
  void load(const WeightSource& source, ThreadPool& pool);
  void read_row(int row, std::span<float> out) const;

 private:
  size_t row_bytes() const { return weight_.columns * size_of(dtype_); }

  const WeightSpec& weight_;
  DType dtype_;
  Reservation memory_;
};

}  // namespace quire::cpu
