#include "program/passes.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

namespace quire {
namespace {

std::vector<int> count_readers(const Program& program) {
  std::vector<int> readers(program.values.size());
  for (const Op& op : program.ops) {
    for (const ValueId value : inputs_of(op)) ++readers[raw(value)];
  }
  ++readers[raw(program.logits)];  // The sampler.
  return readers;
}

// The one op that does the work of `first` and then `second`, given that only `second` reads what
// `first` writes.
std::optional<op::Linear> merge(const Op& first, const Op& second) {
  if (const auto* norm = std::get_if<op::RmsNorm>(&first)) {
    const auto* linear = std::get_if<op::Linear>(&second);
    if (linear == nullptr || linear->in != norm->out || linear->norm) return std::nullopt;
    op::Linear merged = *linear;
    merged.in = norm->in;
    merged.norm = norm->norm;
    return merged;
  }
  const auto* linear = std::get_if<op::Linear>(&first);
  const auto* add = std::get_if<op::Add>(&second);
  if (linear == nullptr || add == nullptr || linear->residual) return std::nullopt;
  if (add->left != linear->out && add->right != linear->out) return std::nullopt;
  op::Linear merged = *linear;
  merged.residual = add->left == linear->out ? add->right : add->left;
  merged.out = add->out;
  return merged;
}

bool is_rowwise(const Op& op) {
  return std::holds_alternative<op::Linear>(op) || std::holds_alternative<op::RmsNorm>(op) ||
         std::holds_alternative<op::Add>(op);
}

bool reads_tokens(const Program& program, const Op& op) {
  return std::ranges::any_of(
      inputs_of(op), [&](ValueId value) { return program[value].rows == ValueSpec::Rows::tokens; });
}

// For each value, the index of the last op that needs its buffer.
std::vector<size_t> find_last_uses(const Program& program) {
  std::vector<size_t> last_use(program.values.size());
  for (size_t i = 0; i < program.ops.size(); ++i) {
    last_use[raw(output_of(program.ops[i]))] = i;
    for (const ValueId value : inputs_of(program.ops[i])) last_use[raw(value)] = i;
  }
  last_use[raw(program.logits)] = program.ops.size();
  return last_use;
}

}  // namespace

void fuse(Program& program) {
  const std::vector<int> readers = count_readers(program);
  std::vector<Op> fused;
  for (Op& op : program.ops) {
    std::optional<op::Linear> merged;
    if (!fused.empty() && readers[raw(output_of(fused.back()))] == 1) {
      merged = merge(fused.back(), op);
    }
    if (merged) {
      fused.back() = std::move(*merged);
    } else {
      fused.push_back(std::move(op));
    }
  }
  program.ops = std::move(fused);
}

void select_early(Program& program) {
  std::vector<Op>& ops = program.ops;
  auto last = ops.end() - 1;
  while (last != ops.begin() && !reads_tokens(program, *last)) --last;
  const auto* select = std::get_if<op::SelectOutputs>(&*last);
  if (select == nullptr || output_of(last[-1]) != select->in || !is_rowwise(last[-1])) return;
  auto first = last;
  while (is_rowwise(first[-1])) --first;

  std::map<ValueId, ValueId> selected{{select->in, select->out}};
  const auto narrow = [&](ValueId& value) {
    const auto [place, is_new] = selected.try_emplace(value, ValueId(program.values.size()));
    if (is_new) program.values.push_back({ValueSpec::Rows::outputs, program[value].width});
    value = place->second;
    return is_new;
  };
  std::vector<Op> selects;
  for (Op& op : std::span(first, last)) {
    for (ValueId* input : input_slots(op)) {
      const ValueId whole = *input;
      if (program[whole].rows == ValueSpec::Rows::tokens && narrow(*input)) {
        selects.emplace_back(op::SelectOutputs{whole, *input});
      }
    }
    std::visit(
        [&](auto& any) {
          if (program[any.out].rows == ValueSpec::Rows::tokens) narrow(any.out);
        },
        op);
  }
  const auto place = first - ops.begin();
  ops.erase(last);
  ops.insert(ops.begin() + place, selects.begin(), selects.end());
}

MemoryPlan plan_memory(const Program& program) {
  const std::vector<size_t> last_use = find_last_uses(program);
  MemoryPlan plan{.buffer_of = std::vector<int>(program.values.size(), -1)};
  std::vector<size_t> busy_through;  // By buffer.

  const auto reusable = [&](size_t i, ValueId out) -> std::optional<size_t> {
    if (out == program.logits) return std::nullopt;
    const auto* linear = std::get_if<op::Linear>(&program.ops[i]);
    if (linear != nullptr && linear->residual && linear->residual != linear->in &&
        last_use[raw(*linear->residual)] == i) {
      return plan.buffer_of[raw(*linear->residual)];
    }
    for (size_t buffer = 0; buffer < plan.buffers.size(); ++buffer) {
      if (busy_through[buffer] < i && plan.buffers[buffer] == program[out]) return buffer;
    }
    return std::nullopt;
  };

  for (size_t i = 0; i < program.ops.size(); ++i) {
    const ValueId out = output_of(program.ops[i]);
    const size_t buffer = reusable(i, out).value_or(plan.buffers.size());
    if (buffer == plan.buffers.size()) {
      plan.buffers.push_back(program[out]);
      busy_through.emplace_back();
    }
    plan.buffer_of[raw(out)] = static_cast<int>(buffer);
    busy_through[buffer] = last_use[raw(out)];
  }
  return plan;
}

}  // namespace quire
