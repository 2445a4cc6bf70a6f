#pragma once

#include <array>

#include "backends/cuda/twins.h"

namespace quire::test {

enum class Kernels { best, plain, invariant };

inline std::ostream& operator<<(std::ostream& out, Kernels kernels) {
  return out << std::array{"best", "plain", "invariant"}.at(static_cast<size_t>(kernels));
}

class EveryKernel : public GpuTest, public testing::WithParamInterface<Kernels> {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    gpu_ = GetParam() == Kernels::plain ? plain_gpu() : cuda::describe(cuda::find_gpu());
    if (is_invariant() && !gpu_.hopper) GTEST_SKIP() << "needs a Hopper GPU";
  }

  static bool is_invariant() { return GetParam() == Kernels::invariant; }

  Twins twins_for(const Program& program, DType dtype, StepLimits limits,
                  int unused_pages = 0) const {
    return {program,
            {.dtype = dtype,
             .limits = limits,
             .batch_invariant = is_invariant(),
             .speculation = {kMostDrafts}},
            unused_pages,
            gpu_};
  }

  void prefill_and_decode(const Program& program, DType dtype, int page_size) const {
    Twins twins = twins_for(program, dtype, {3, 400, 30, 300, page_size});
    twins.step({{0, 131}, {1, 14}});
    twins.step({{0, 123}, {1, 1}, {2, 1}});
    for (int i = 0; i < 4; ++i) twins.decode(3);
    twins.step({{0, 2}, {1, 64}, {2, 1}});
    if (program.is_recurrent()) return;  // A state would be taken back.
    twins.step({{0, 5, true}, {1, 1}, {2, 2, true}});
    twins.step({{0, 18, true}, {2, 9, true}, {1, 20}});
  }

 private:
  cuda::Gpu gpu_{};
};

}  // namespace quire::test
