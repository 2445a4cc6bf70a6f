#include "backends/cpu/values.h"

#include "program/passes.h"

namespace quire::cpu {
namespace {

// The extra line keeps the rows of a tile from competing for one set of the cache.
size_t stride_of(const ValueSpec& spec) {
  return round_up(spec.width, kMaxColumns) + kCacheLine / sizeof(float);
}

}  // namespace

Values::Values(const Program& program, const StepLimits& limits) {
  const MemoryPlan plan = plan_memory(program);
  for (const ValueSpec& spec : plan.buffers) {
    const int rows = spec.rows == ValueSpec::Rows::tokens ? limits.tokens : limits.outputs;
    buffers_.emplace_back(rows * stride_of(spec) * sizeof(float), Reservation::Pages::huge);
  }
  for (const int buffer : plan.buffer_of) {
    Matrix& matrix = matrices_.emplace_back();
    if (buffer < 0) continue;
    const ValueSpec& spec = plan.buffers[buffer];
    matrix = {buffers_[buffer].as<float>(), stride_of(spec), spec.width};
  }
}

size_t Values::bytes() const {
  size_t total = 0;
  for (const Reservation& buffer : buffers_) total += buffer.size();
  return total;
}

}  // namespace quire::cpu
