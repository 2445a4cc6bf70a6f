#include "backends/cpu/values.h"

#include "program/passes.h"

namespace quire::cpu {
namespace {

// The extra line keeps the rows of a tile from competing for one set of the cache.
size_t stride_of(int width) { return round_up(width, kMaxColumns) + kCacheLine / sizeof(float); }

}  // namespace

void Scratch::reserve(size_t rows, int width) {
  const size_t bytes = rows * stride_of(width) * sizeof(float);
  if (bytes > memory_.size()) memory_ = Reservation(bytes, Reservation::Pages::huge);
}

Matrix Scratch::matrix(int width) const { return {memory_.as<float>(), stride_of(width), width}; }

Values::Values(const Program& program, const StepLimits& limits) {
  const MemoryPlan plan = plan_memory(program);
  for (const ValueSpec& spec : plan.buffers) {
    buffers_.emplace_back().reserve(limits.most_rows(spec), spec.width);
  }
  for (const int buffer : plan.buffer_of) {
    matrices_.push_back(buffer < 0 ? Matrix{}
                                   : buffers_[buffer].matrix(plan.buffers[buffer].width));
  }
}

size_t Values::bytes() const {
  size_t total = 0;
  for (const Scratch& buffer : buffers_) total += buffer.bytes();
  return total;
}

}  // namespace quire::cpu
