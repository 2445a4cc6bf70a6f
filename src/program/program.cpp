#include "program/program.h"

#include "base/overloaded.h"

namespace quire {

std::vector<ValueId*> input_slots(Op& op) {
  using Slots = std::vector<ValueId*>;
  return std::visit(Overloaded{
                        [](op::Embed&) { return Slots{}; },
                        [](op::RmsNorm& norm) { return Slots{&norm.in}; },
                        [](op::Add& add) { return Slots{&add.left, &add.right}; },
                        [](op::Linear& linear) {
                          return linear.residual ? Slots{&linear.in, &*linear.residual}
                                                 : Slots{&linear.in};
                        },
                        [](op::Attention& attention) { return Slots{&attention.qkv}; },
                        [](op::SelectOutputs& select) { return Slots{&select.in}; },
                    },
                    op);
}

std::vector<ValueId> inputs_of(Op op) {
  std::vector<ValueId> inputs;
  for (const ValueId* slot : input_slots(op)) inputs.push_back(*slot);
  return inputs;
}

ValueId output_of(const Op& op) {
  return std::visit([](const auto& any) { return any.out; }, op);
}

}  // namespace quire
