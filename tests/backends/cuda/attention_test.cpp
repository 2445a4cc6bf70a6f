#include "backends/cuda/every_kernel.h"
#include "backends/op_programs.h"
#include "backends/schemes.h"

namespace quire::test {
namespace {

class CudaAttention : public EveryKernel {
 protected:
  Twins twins_of(Heads heads, DType dtype, StepLimits limits, int unused_pages = 0) const {
    return twins_for(bare_attention(heads), dtype, limits, unused_pages);
  }

  void prefill_and_decode(Heads heads, DType dtype, int page_size) const {
    EveryKernel::prefill_and_decode(bare_attention(heads), dtype, page_size);
  }

  // The reference rounds keys to fp8 from floats, so a few of them round the other way.
  Twins twins_in_fp8(Heads heads, Fp8 type, DType dtype, StepLimits limits) const {
    Twins twins = twins_for(with_fp8_cache(bare_attention(heads), type), dtype, limits);
    twins.allow_rounding((type == Fp8::e4m3 ? 0x1p-8 : 0x1p-7) * (dtype == DType::bf16 ? 2 : 1));
    return twins;
  }
};

TEST_P(CudaAttention, EveryHeadSize) {
  for (const int size : {8, 32, 64, 80, 96, 128, 160, 256, 264, 512}) {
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

TEST_P(CudaAttention, WindowsCapsSinksAndSharedCaches) {
  for (const int size : {64, 256, 512}) {
    for (const int window : {0, 1, 16, 45, 140}) {
      SCOPED_TRACE(testing::Message() << size << " under a window of " << window);
      const int page_size = window == 45 && !is_invariant() ? 4 : 16;
      prefill_and_decode({.queries = 2,
                          .keys = 1,
                          .size = size,
                          .window = window,
                          .has_extras = window != 16,
                          .is_shared = true},
                         DType::f16, page_size);
    }
  }
}

TEST_P(CudaAttention, Latents) {
  prefill_and_decode({.queries = 5, .keys = 1, .size = 576, .rotated_pairs = 32, .latent = 512},
                     DType::bf16, 16);
  prefill_and_decode({.queries = 40, .keys = 1, .size = 40, .rotated_pairs = 4, .latent = 24},
                     DType::f16, 32);
}

TEST_P(CudaAttention, WindowsAndWideHeadsOfLongContexts) {
  for (const Heads heads :
       {Heads{2, 1, 64, 32, 700, 0, true}, Heads{2, 1, 32, 16, 20}, Heads{2, 1, 48, 4, 0, 40}}) {
    Twins twins = twins_of(heads, DType::f16, {3, 2000, 3, 1600, 16});
    twins.step({{0, 1500}, {1, 400}});
    for (const int rows : {1, 2, 3}) twins.decode(rows);
  }
}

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

TEST_P(CudaAttention, CacheInFp8AtEveryHeadSize) {
  for (const int size : {48, 128, 160, 256}) {
    for (const auto& [type, dtype] :
         {std::pair(Fp8::e4m3, DType::f16), {Fp8::e4m3, DType::bf16}, {Fp8::e5m2, DType::f16}}) {
      SCOPED_TRACE(testing::Message() << size << ' ' << name_of(dtype) << ' ' << int(type));
      Twins twins = twins_in_fp8({6, 2, size, 16}, type, dtype, {3, 700, 3, 720, 16});
      twins.step({{0, 601}, {1, 17}, {2, 1}});
      twins.decode(3);
      twins.step({{0, 1}, {1, 150}, {2, 14}});
      for (int i = 0; i < 3; ++i) twins.decode(3);
    }
  }
}

TEST_P(CudaAttention, CacheInFp8UnderAWindowWithManyTasks) {
  constexpr int kRows = 12;
  const Heads heads{38, 19, 64, 32, /*window=*/140, 0, /*has_extras=*/true, /*is_shared=*/true};
  Twins twins = twins_in_fp8(heads, Fp8::e4m3, DType::f16, {kRows, 1400, kRows, 500, 32});
  Random random(4);
  for (int step = 0; step < 3; ++step) {
    std::vector<Twins::Advance> advances(kRows);
    for (int row = 0; row < kRows; ++row) advances[row] = {row, random.between(1, 110)};
    twins.step(advances);
    twins.decode(kRows);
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
