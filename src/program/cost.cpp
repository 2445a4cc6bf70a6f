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
  const auto product = [&](WeightId id) {
    const WeightSpec& weight = program[id];
    return Cost{weight.bytes(dtype), 2 * rows * weight.rows * weight.columns};
  };
  return std::visit(
      Overloaded{
          [&](const op::Embed& embed) {
            return Cost{rows * program[embed.table].bytes(dtype) / program[embed.table].rows};
          },
          [&](const op::Linear& linear) {
            Cost cost;
            for (const op::Projection& one : linear.projections) cost += product(one.weight);
            return cost;
          },
          [&](const op::HeadLinear& linear) {
            Cost cost;
            for (const WeightId weight : linear.weights) cost += product(weight);
            return cost;
          },
          [&](const op::Attention& attention) {
            const CacheSpec& cache = program[attention.cache];
            return attention_cost(attention, cache, spans,
                                  static_cast<double>(cache.element_bytes(dtype)));
          },
          [&](const op::Mixture& mixture) {
            const auto& [gate, up, down] = mixture.experts[0];
            Cost expert;
            for (const op::Projection& one : {gate, up, down}) expert += product(one.weight);
            const int chosen = mixture.routing.chosen;
            Cost cost{expert.bytes * std::max(experts, chosen), expert.operations * chosen};
            return cost += product(mixture.router.weight);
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
