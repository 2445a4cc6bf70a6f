#include "backends/cuda/graphs.h"

#include "backends/cuda/twins.h"

namespace quire::cuda {
namespace {

class CudaGraphs : public test::GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    stream_ = make_stream();
    mark_ = arena_.allocate<uint8_t>(1, "a test");
    graphs_ = std::make_unique<Graphs>(stream_.get(), [this](const Shape& shape) {
      ++calls_;
      check(cudaMemsetAsync(mark_, shape.tokens, 1, stream_.get()), "testing");
    });
    graphs_->record({0});
  }

  // How often the kernels were launched or recorded for it.
  int calls_for(int tokens) {
    calls_ = 0;
    graphs_->launch({tokens});
    uint8_t mark = 0;
    check(cudaStreamSynchronize(stream_.get()), "testing");
    check(cudaMemcpy(&mark, mark_, 1, cudaMemcpyDeviceToHost), "testing");
    EXPECT_EQ(mark, tokens);
    return calls_;
  }

  void earn_a_recording() {
    for (int i = 0; i < Graphs::kStepsPerRecording; ++i) graphs_->launch({0});
  }

 private:
  Stream stream_;
  Arena arena_;
  uint8_t* mark_ = nullptr;
  std::unique_ptr<Graphs> graphs_;
  int calls_ = 0;
};

TEST_F(CudaGraphs, RecordsRarely) {
  int calls = 0;
  for (int i = 0; i < 100; ++i) calls += calls_for(1 + i / 2);
  EXPECT_EQ(calls, 104);
}

TEST_F(CudaGraphs, RecordsAShapeThatRecursInPlaceOfTheStalest) {
  for (int tokens = 1; tokens <= Graphs::kMostLateGraphs + 1; ++tokens) {
    earn_a_recording();
    for (const int calls : {1, 2, 0}) EXPECT_EQ(calls_for(tokens), calls);
  }
  EXPECT_EQ(calls_for(0), 0);
  EXPECT_EQ(calls_for(2), 0);
  for (const int calls : {1, 2, 0}) EXPECT_EQ(calls_for(1), calls);
}

}  // namespace
}  // namespace quire::cuda
