#include "program/cost.h"

#include "base/overloaded.h"

namespace quire {

Cost cost_of(const Program& program, const Op& op, std::span<const Span> spans, DType dtype) {
  const ValueSpec& out = program[output_of(op)];
  double rows = 0;
  double keys = 0;
  double pairs = 0;  // Of a query and a key that it sees.
  for (const Span& span : spans) {
    rows += out.rows == ValueSpec::Rows::tokens ? span.length : span.outputs;
    keys += span.position + span.length;
    pairs += span.length * (span.position + (span.length + 1) / 2.0);
  }
  if (rows == 0) return {};
  const auto size = static_cast<double>(size_of(dtype));
  return std::visit(
      Overloaded{
          [&](const op::Embed&) { return Cost{size * rows * out.width}; },
          [&](const op::Linear& linear) {
            const double weights = (linear.gate ? 2.0 : 1.0) * out.width * program[linear.in].width;
            return Cost{size * weights, 2 * rows * weights};
          },
          [&](const op::Attention& attention) {
            const CacheSpec& cache = program[attention.cache];
            return Cost{2 * size * keys * cache.heads * cache.head_dim, 4 * pairs * out.width};
          },
          [](const auto&) { return Cost{}; },
      },
      op);
}

}  // namespace quire
