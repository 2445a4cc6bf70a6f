#include "program/program.h"

#include "base/overloaded.h"

namespace quire {

std::vector<ValueId> inputs_of(const Op& op) {
  using Values = std::vector<ValueId>;
  return std::visit(Overloaded{
                        [](const op::Embed&) { return Values{}; },
                        [](const op::RmsNorm& norm) { return Values{norm.in}; },
                        [](const op::Add& add) { return Values{add.left, add.right}; },
                        [](const op::Linear& linear) {
                          return linear.residual ? Values{linear.in, *linear.residual}
                                                 : Values{linear.in};
                        },
                        [](const op::Attention& attention) { return Values{attention.qkv}; },
                        [](const op::SelectOutputs& select) { return Values{select.in}; },
                    },
                    op);
}

ValueId output_of(const Op& op) {
  return std::visit([](const auto& any) { return any.out; }, op);
}

}  // namespace quire
