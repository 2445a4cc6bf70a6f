#include "program/program.h"

#include <algorithm>

#include "base/overloaded.h"

namespace quire {
namespace {

// Calls `visit` with each ValueId that an op reads. Any op names its inputs in these few ways.
template <typename AnyOp, typename Visit>
void each_input(AnyOp& op, Visit visit) {
  const auto maybe = [&](auto& input) {
    if (input) visit(*input);
  };
  if constexpr (requires { op.in; }) visit(op.in);
  if constexpr (requires { op.left; }) visit(op.left);
  if constexpr (requires { op.right; }) visit(op.right);
  if constexpr (requires { op.qkv; }) visit(op.qkv);
  if constexpr (requires { op.gates; }) visit(op.gates);
  if constexpr (requires { op.value; }) maybe(op.value);
  if constexpr (requires { op.latent; }) maybe(op.latent);
  if constexpr (requires { op.router_in; }) maybe(op.router_in);
  if constexpr (requires { op.residual; }) maybe(op.residual);
}

}  // namespace

int Program::vocab_size() const {
  return pools ? (*this)[std::get<op::Embed>(ops.front()).table].rows : (*this)[result].width;
}

std::vector<WeightSpec> Program::all_weights() const {
  std::vector<WeightSpec> all = weights;
  if (encoder) append(all, encoder->weights);
  return all;
}

std::vector<ValueId> Program::exports() const {
  if (!has_result()) return handed_on;
  std::vector<ValueId> ids{result};
  for (const op::Gather* gather : all<op::Gather>()) {
    if (is_result(gather->out)) ids.push_back(gather->in);
  }
  if (drafter) ids.push_back(drafter->logits);
  if (drafter && drafter->head)
    ids.insert(ids.end(), {drafter->head->features, drafter->head->carried});
  return ids;
}

bool Program::is_wide(ValueId id) const {
  for (const op::Gather* gather : all<op::Gather>()) {
    if (gather->in == id || gather->out == id) return is_result(gather->out);
  }
  return is_result(id) && std::ranges::count(all<op::Linear>(), id, &op::Linear::out) > 0;
}

bool Program::needs_whole_prompts() const {
  const Overloaded needs{
      [](const op::Attention& attention) { return !attention.causal; },
      [](const op::SelectOutputs& select) { return select.pool != Pool::last; },
      [](const auto&) { return false; },
  };
  return std::ranges::any_of(ops, [&](const Op& op) { return std::visit(needs, op); });
}

bool Program::is_recurrent() const {
  return !all<op::Convolve>().empty() || !all<op::Scan>().empty();
}

std::vector<ValueId*> input_slots(Op& op) {
  std::vector<ValueId*> slots;
  std::visit([&](auto& any) { each_input(any, [&](ValueId& in) { slots.push_back(&in); }); }, op);
  return slots;
}

std::vector<ValueId> inputs_of(const Op& op) {
  std::vector<ValueId> inputs;
  std::visit([&](const auto& any) { each_input(any, [&](ValueId in) { inputs.push_back(in); }); },
             op);
  return inputs;
}

ValueId output_of(const Op& op) {
  return std::visit([](const auto& any) { return any.out; }, op);
}

}  // namespace quire
