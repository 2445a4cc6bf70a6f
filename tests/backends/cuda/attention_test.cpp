#include <array>

#include "backends/cuda/twins.h"
#include "program/builder.h"

namespace quire::test {
namespace {

struct Heads {
  int queries;
  int keys;
  int size;
  int rotated_pairs = size / 2;
};

// Attention with no residual, and a norm after it: an error in one key of thousands still shows.
Program bare_attention(Heads heads) {
  constexpr int kVocabulary = 509;
  Program program;
  const Scope root(program);
  RopeSpec rope;
  for (int i = 0; i < heads.rotated_pairs; ++i) rope.frequencies.push_back(std::pow(0.85F, i));
  const int width = 40;
  const Value x = embed(program, (root / "table").embedding(kVocabulary, width));
  const auto projection = [&](const char* name, int outputs, int inputs) {
    return (root / name).projection(outputs, inputs, WeightSpec::Shard::rows, false);
  };
  const Value mixed =
      attend(linear(x, {projection("qkv", (heads.queries + 2 * heads.keys) * heads.size, width)}),
             {.heads = heads.queries,
              .cache = {heads.keys, heads.size},
              .query_norm = (root / "query_norm").norm(heads.size, 1e-6F),
              .key_norm = (root / "key_norm").norm(heads.size, 1e-6F),
              .rope = rope,
              .scale = 1 / std::sqrt(static_cast<float>(heads.size))});
  const Value normed = rms_norm(select_outputs(mixed), (root / "norm").norm(mixed.width(), 1e-12F));
  program.logits = linear(normed, {projection("head", kVocabulary, mixed.width())}).id;
  fuse(program);
  return program;
}

enum class Kernels { best, plain, invariant };

std::ostream& operator<<(std::ostream& out, Kernels kernels) {
  return out << std::array{"best", "plain", "invariant"}.at(static_cast<size_t>(kernels));
}

class CudaAttention : public GpuTest, public testing::WithParamInterface<Kernels> {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    gpu_ = GetParam() == Kernels::plain ? plain_gpu() : cuda::describe(cuda::find_gpu());
    if (is_invariant() && !gpu_.hopper) GTEST_SKIP() << "needs a Hopper GPU";
  }

  static bool is_invariant() { return GetParam() == Kernels::invariant; }

  Twins twins_of(Heads heads, DType dtype, StepLimits limits, int unused_pages = 0) const {
    return {bare_attention(heads),
            {.dtype = dtype, .limits = limits, .batch_invariant = is_invariant()},
            unused_pages,
            gpu_};
  }

  void prefill_and_decode(Heads heads, DType dtype, int page_size) const {
    Twins twins = twins_of(heads, dtype, {3, 400, 3, 300, page_size});
    twins.step({{0, 131}, {1, 14}});
    twins.step({{0, 123}, {1, 1}, {2, 1}});
    for (int i = 0; i < 4; ++i) twins.decode(3);
    twins.step({{0, 2}, {1, 64}, {2, 1}});
  }

 private:
  cuda::Gpu gpu_{};
};

TEST_P(CudaAttention, EveryHeadSize) {
  for (const int size : {8, 32, 64, 80, 96, 128, 160, 256}) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      SCOPED_TRACE(testing::Message() << size << ' ' << name_of(dtype));
      prefill_and_decode({4, 2, size}, dtype, 16);
    }
  }
}

TEST_P(CudaAttention, EveryGrouping) {
  for (const int group : {1, 3, 7, 16, 19, 71}) {
    SCOPED_TRACE(group);
    prefill_and_decode({2 * group, 2, 16}, DType::f16, 16);
  }
}

TEST_P(CudaAttention, EveryPageSize) {
  for (const int page_size : {1, 4, 32, 256}) {
    SCOPED_TRACE(page_size);
    if (page_size >= 16 || !is_invariant()) prefill_and_decode({4, 2, 64}, DType::f16, page_size);
  }
}

TEST_P(CudaAttention, PartlyRotatedHeads) { prefill_and_decode({2, 1, 80, 10}, DType::f16, 16); }

TEST_P(CudaAttention, LongContextsAreSplit) {
  Twins twins = twins_of({2, 1, 128}, DType::f16, {40, 2000, 40, 2600, 16});
  twins.step({{0, 1500}, {2, 5}});
  twins.step({{0, 1057}, {1, 700}, {2, 1}});
  for (const int rows : {1, 2, 3, 40, 1, 33, 3}) twins.decode(rows);
  twins.step({{0, 1}, {1, 3}});
}

// So many key heads give each block of the tiled kernel many tasks.
TEST_P(CudaAttention, ManySpansOfAnyLength) {
  constexpr int kRows = 70;
  Twins twins = twins_of({32, 32, 72}, DType::f16, {kRows, 2400, kRows, 400, 16});
  Random random(3);
  for (const double share_of_chunks : {0.3, 0.1, 0.0, 0.05, 0.0}) {
    std::vector<Twins::Advance> advances(kRows);
    for (int row = 0; row < kRows; ++row) {
      advances[row] = {row, random.chance(share_of_chunks) ? random.between(2, 120) : 1};
    }
    twins.step(advances);
  }
}

TEST_P(CudaAttention, PagesBeyondFourBillionElements) {
  constexpr int kPageElements = 2 * 16 * 2 * 128;
  Twins twins =
      twins_of({4, 2, 128}, DType::f16, {2, 400, 2, 300, 16}, (int64_t{1} << 32) / kPageElements);
  twins.step({{0, 280}, {1, 14}});
  twins.decode(2);
}

TEST_P(CudaAttention, ReadsPagesThatTheSameStepFills) {
  Twins twins = twins_of({4, 2, 64}, DType::f16, {3, 400, 3, 400, 16});
  twins.share(0, 2, 20);
  twins.share(1, 2, 9);
  twins.step({{0, 1}, {1, 30}, {2, 333}});
  twins.decode(3);
}

INSTANTIATE_TEST_SUITE_P(Kernels, CudaAttention,
                         testing::Values(Kernels::best, Kernels::plain, Kernels::invariant),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quire::test
