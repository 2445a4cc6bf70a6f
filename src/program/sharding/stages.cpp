#include "program/sharding/stages.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/error.h"
#include "program/cost.h"

namespace quire {
namespace {

bool ends_block(const Op& op) {
  return std::visit(
      []<typename AnyOp>(const AnyOp& any) {
        if constexpr (requires { any.residual; }) return any.residual.has_value();
        return std::is_same_v<AnyOp, op::Add>;
      },
      op);
}

// The ops that a stage may start with: the first after the last residual sum before each op that
// mixes tokens. A layer that reads another's cache stays with it.
std::vector<size_t> find_layer_starts(const Program& program) {
  std::vector<size_t> starts;
  std::vector<size_t> writers(program.caches.size());
  bool has_layer = false;
  size_t block = 0;
  for (size_t i = 0; i < program.ops.size(); ++i) {
    const Op& op = program.ops[i];
    if (ends_block(op)) block = i + 1;
    const auto* attention = std::get_if<op::Attention>(&op);
    if (attention == nullptr && !std::holds_alternative<op::Scan>(op)) continue;
    if (std::exchange(has_layer, true)) starts.push_back(block);
    if (attention == nullptr) continue;
    size_t& writer = writers[raw(attention->cache)];
    if (attention->stores) writer = i;
    std::erase_if(starts, [&](size_t start) { return start > writer; });
  }
  return starts;
}

// The first op of each stage, and then the end.
std::vector<size_t> choose_bounds(const Program& program, int stages) {
  const std::vector<size_t> starts = find_layer_starts(program);
  if (std::ssize(starts) < stages - 1) {
    throw Error("--pipeline-parallel-size is {}, but this model can be cut into at most {} stages",
                stages, starts.size() + 1);
  }
  const Span one_token{.length = 1, .outputs = 1};
  std::vector<double> before{0};  // The bytes that the ops before each read for a token.
  for (const Op& op : program.ops)
    before.push_back(before.back() + cost_of(program, op, {&one_token, 1}, DType::bf16).bytes);

  std::vector<size_t> bounds{0};
  auto next = starts.begin();
  for (int left = stages; left > 1; --left) {
    const double done = before[bounds.back()];
    const double aim = done + (before.back() - done) / left;
    next = std::ranges::min_element(next, starts.end() - (left - 2), {},
                                    [&](size_t start) { return std::abs(before[start] - aim); });
    bounds.push_back(*next++);
  }
  bounds.push_back(program.ops.size());
  return bounds;
}

std::vector<ValueId> values_across(const Program& program, size_t bound) {
  std::set<ValueId> written;
  std::set<ValueId> crossing;
  for (const Op& op : std::span(program.ops).first(bound)) written.insert(output_of(op));
  for (const Op& op : std::span(program.ops).subspan(bound)) {
    for (const ValueId input : inputs_of(op)) {
      if (!written.contains(input)) continue;
      QUIRE_CHECK(program[input].rows == ValueSpec::Rows::tokens);
      crossing.insert(input);
    }
  }
  return {crossing.begin(), crossing.end()};
}

}  // namespace

Program cut_stage(const Program& whole, int stages, int stage) {
  if (stages == 1) return whole;
  QUIRE_CHECK(!whole.drafter);
  const std::vector<size_t> bounds = choose_bounds(whole, stages);
  const std::span ops =
      std::span(whole.ops).subspan(bounds[stage], bounds[stage + 1] - bounds[stage]);
  Program program = whole;
  program.ops.assign(ops.begin(), ops.end());
  program.taken_over = values_across(whole, bounds[stage]);
  program.handed_on = values_across(whole, bounds[stage + 1]);
  if (program.all<op::Splice>().empty()) program.encoder.reset();
  program.pools = whole.pools && program.has_result();
  return program;
}

}  // namespace quire
