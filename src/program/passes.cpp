#include "program/passes.h"

#include <algorithm>
#include <map>
#include <span>
#include <type_traits>
#include <utility>

namespace quire {
namespace {

template <typename AnyOp>
constexpr bool kTakesNorm = std::is_same_v<AnyOp, op::Linear> || std::is_same_v<AnyOp, op::Mixture>;

template <typename AnyOp>
constexpr bool kTakesResidual = requires(AnyOp op) { op.residual; };

// Each of these makes one op do the work of both, given that nothing else reads what lies between.
bool absorb(const op::Normalize& first, Op& second) {
  if (!first.norm.is_plain() || first.groups > 1 || first.residual) return false;
  return std::visit(
      [&]<typename AnyOp>(AnyOp& op) {
        if constexpr (kTakesNorm<AnyOp>) {
          if (op.in != first.out || op.norm) return false;
          op.in = first.in;
          op.norm = first.norm;
        }
        return kTakesNorm<AnyOp>;
      },
      second);
}

bool absorb(Op& first, const op::Add& second) {
  return std::visit(
      [&]<typename AnyOp>(AnyOp& op) {
        if constexpr (kTakesResidual<AnyOp>) {
          if (op.residual || (second.left != op.out && second.right != op.out)) return false;
          op.residual = second.left == op.out ? second.right : second.left;
          op.out = second.out;
        }
        return kTakesResidual<AnyOp>;
      },
      first);
}

// Leaves the result in `first`.
bool merge(Op& first, Op& second) {
  if (const auto* add = std::get_if<op::Add>(&second)) return absorb(first, *add);
  const auto* norm = std::get_if<op::Normalize>(&first);
  if (norm == nullptr || !absorb(*norm, second)) return false;
  first = std::move(second);
  return true;
}

void add_in_parts(Program& program, const op::Linear& whole) {
  const auto quantization_of = [&](const op::Projection& projection) -> const auto& {
    return program[projection.weight].quantization;
  };
  std::vector<op::Linear> parts;
  for (const op::Projection& projection : whole.projections) {
    if (parts.empty() ||
        quantization_of(parts.back().projections[0]) != quantization_of(projection))
      parts.push_back(
          {.in = whole.in, .activation = whole.gated ? Activation{} : whole.activation});
    parts.back().projections.push_back(projection);
  }
  if (parts.size() == 1) {
    program.ops.emplace_back(whole);
    return;
  }

  const auto new_value = [&](int width) {
    program.values.push_back({program[whole.out].rows, width});
    return ValueId(program.values.size() - 1);
  };
  for (op::Linear& part : parts) {
    int width = 0;
    for (const op::Projection& projection : part.projections)
      width += program[projection.weight].rows;
    part.out = new_value(width);
    program.ops.emplace_back(part);
  }
  if (whole.gated) {
    program.ops.emplace_back(op::Activate{parts[0].out, whole.activation, parts[1].out, whole.out});
    return;
  }
  ValueId left = parts[0].out;
  for (const op::Linear& part : std::span(parts).subspan(1)) {
    const ValueId out = &part == &parts.back()
                            ? whole.out
                            : new_value(program[left].width + program[part.out].width);
    program.ops.emplace_back(op::Join{std::exchange(left, out), part.out, out});
  }
}

template <typename... Kinds>
bool is_any_of(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

bool is_rowwise(const Op& op) {
  return is_any_of<op::Linear, op::HeadLinear, op::Mixture, op::Normalize, op::Add, op::Activate,
                   op::Slice, op::Join>(op);
}

// The residual, if the op may write its result there.
std::optional<ValueId> overwritable_input(const Op& op) {
  return std::visit(
      []<typename AnyOp>(const AnyOp& any) -> std::optional<ValueId> {
        if constexpr (kTakesResidual<AnyOp>) {
          if (any.residual != any.in) return any.residual;
        }
        return std::nullopt;
      },
      op);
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
  for (const ValueId value : program.exports()) last_use[raw(value)] = program.ops.size();
  return last_use;
}

}  // namespace

std::vector<int> count_readers(const Program& program) {
  std::vector<int> readers(program.values.size());
  for (const Op& op : program.ops) {
    for (const ValueId value : inputs_of(op)) ++readers[raw(value)];
  }
  for (const ValueId value : program.exports()) ++readers[raw(value)];
  return readers;
}

void separate_projections(Program& program) {
  for (Op& op : std::exchange(program.ops, {})) {
    if (const auto* linear = std::get_if<op::Linear>(&op)) {
      add_in_parts(program, *linear);
    } else {
      program.ops.push_back(std::move(op));
    }
  }
}

void fuse(Program& program) {
  const std::vector<int> readers = count_readers(program);
  std::vector<Op> fused;
  for (Op& op : program.ops) {
    const bool has_one_reader = !fused.empty() && readers[raw(output_of(fused.back()))] == 1;
    if (!has_one_reader || !merge(fused.back(), op)) fused.push_back(std::move(op));
  }
  program.ops = std::move(fused);
}

void select_early(Program& program) {
  std::vector<Op>& ops = program.ops;
  auto last = ops.end() - 1;
  while (last != ops.begin() && !reads_tokens(program, *last)) --last;
  const auto* select = std::get_if<op::SelectOutputs>(&*last);
  if (select == nullptr || select->pool == Pool::mean) return;
  if (output_of(last[-1]) != select->in || !is_rowwise(last[-1])) return;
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
        selects.emplace_back(op::SelectOutputs{whole, *input, select->pool});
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
    // The model's logits have been drawn from by the time that a drafter runs.
    if (program.is_result(out) && out != program.result && program[out] == program[program.result])
      return plan.buffer_of[raw(program.result)];
    if (last_use[raw(out)] == program.ops.size()) return std::nullopt;
    const std::optional<ValueId> residual = overwritable_input(program.ops[i]);
    if (residual && last_use[raw(*residual)] == i) return plan.buffer_of[raw(*residual)];
    for (size_t buffer = 0; buffer < plan.buffers.size(); ++buffer) {
      if (busy_through[buffer] < i && plan.buffers[buffer] == program[out]) return buffer;
    }
    return std::nullopt;
  };

  const auto place = [&](ValueId out, std::optional<size_t> reused) {
    const size_t buffer = reused.value_or(plan.buffers.size());
    if (buffer == plan.buffers.size()) {
      plan.buffers.push_back(program[out]);
      busy_through.emplace_back();
    }
    plan.buffer_of[raw(out)] = static_cast<int>(buffer);
    busy_through[buffer] = last_use[raw(out)];
  };
  for (const ValueId value : program.taken_over) place(value, std::nullopt);
  for (size_t i = 0; i < program.ops.size(); ++i) {
    const ValueId out = output_of(program.ops[i]);
    place(out, reusable(i, out));
  }
  return plan;
}

}  // namespace quire
