#include "backends/cuda/every_kernel.h"
#include "backends/op_programs.h"

namespace quire::test {
namespace {

using CudaOps = EveryKernel;

// Each token is an output, as nothing but its own row shows a wrong one.
TEST_P(CudaOps, MixturesWithGroupsOfEverySize) {
  Twins twins = twins_for(bare_mixture(3, {.chosen = 2}, kSilu, true, 136, 100), DType::f16,
                          {800, 800, 800, 16, 16});
  for (const int rows : {1, 2, 11, 1, 70, 200, 800}) twins.decode(rows);
}

TEST_P(CudaOps, MixturesOfManyExperts) {
  const Routing routing{.chosen = 10, .renormalizes = true, .groups = 36, .chosen_groups = 5};
  Twins twins = twins_for(bare_mixture(144, routing, kSilu, false, 264, 136), DType::bf16,
                          {90, 90, 90, 16, 16});
  for (const int rows : {1, 3, 90, 1}) twins.decode(rows);
}

TEST_P(CudaOps, RowwiseOps) {
  for (const Activation::Kind kind : {Activation::Kind::gelu, Activation::Kind::gelu_tanh}) {
    Twins twins = twins_for(rowwise_ops({kind}), DType::f16, {300, 300, 300, 16, 16});
    for (const int rows : {1, 5, 70, 300}) twins.decode(rows);
  }
}

TEST_P(CudaOps, Scans) {
  for (const op::Scan::Rule rule : {op::Scan::Rule::delta, op::Scan::Rule::selective}) {
    SCOPED_TRACE(static_cast<int>(rule));
    prefill_and_decode(bare_scan(rule, 128, 72), DType::bf16, 16);
    prefill_and_decode(bare_scan(rule, 24, 8, 8), DType::f16, 16);
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, CudaOps,
                         testing::Values(Kernels::best, Kernels::plain, Kernels::invariant),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quire::test
