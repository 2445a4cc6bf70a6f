#include "program/cost.h"

#include <algorithm>

#include "base/overloaded.h"

namespace quire {
namespace {

Cost attention_cost(const op::Attention& op, const CacheSpec& cache, std::span<const Span> spans,
                    double size) {
  double keys = 0;
  double pairs = 0;  // Of a query and a key that it sees.
  for (const Span& span : spans) {
    const int end = span.position + span.length;
    keys += end - first_visible(span.position, cache.window);
    for (int position = span.position; position < end; ++position) {
      pairs += op.causal ? position + 1 - first_visible(position, cache.window) : end;
    }
  }
  const int stored = cache.latent > 0 ? cache.head_dim : 2 * cache.head_dim;
  return {size * keys * cache.heads * stored,
          2 * pairs * op.heads * (cache.head_dim + cache.value_dim())};
}

}  // namespace

Cost cost_of(const Program& program, const Op& op, std::span<const Span> spans, DType dtype,
             int experts) {
  const ValueSpec& out = program[output_of(op)];
  double rows = 0;
  for (const Span& span : spans) {
    rows += out.rows == ValueSpec::Rows::tokens ? span.length : span.outputs;
  }
  if (rows == 0) return {};
  const auto size = static_cast<double>(size_of(dtype));
  const auto elements = [&](WeightId id) { return 1.0 * program[id].rows * program[id].columns; };
  const auto product = [&](double weights) { return Cost{size * weights, 2 * rows * weights}; };
  return std::visit(
      Overloaded{
          [&](const op::Embed&) { return Cost{size * rows * out.width}; },
          [&](const op::Linear& linear) {
            return product((linear.gated ? 2.0 : 1.0) * out.width * program[linear.in].width);
          },
          [&](const op::HeadLinear& linear) {
            return product(static_cast<double>(linear.weights.size()) *
                           elements(linear.weights[0]));
          },
          [&](const op::Attention& attention) {
            return attention_cost(attention, program[attention.cache], spans, size);
          },
          [&](const op::Mixture& mixture) {
            const double expert = 3 * elements(mixture.experts[0].up.weight);
            const int chosen = mixture.routing.chosen;
            Cost cost{size * expert * std::max(experts, chosen), 2 * rows * chosen * expert};
            return cost += product(elements(mixture.router.weight));
          },
          [&](const op::Scan& scan) {
            const double state = 1.0 * scan.heads * scan.key_dim * scan.value_dim;
            const int products = scan.rule == op::Scan::Rule::delta ? 3 : 2;
            // The state is read and written.
            return Cost{2 * sizeof(float) * state * static_cast<double>(spans.size()),
                        2 * products * rows * state};
          },
          [](const auto&) { return Cost{}; },
      },
      op);
}

}  // namespace quire
