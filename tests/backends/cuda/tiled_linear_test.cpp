#include <map>

#include "backends/cuda/device.h"
#include "backends/cuda/kernels/probe.h"
#include "backends/cuda/runtime.h"
#include "backends/cuda/tiling.h"
#include "backends/cuda/twins.h"

namespace quire::cuda {
namespace {

std::vector<float> widen(std::span<const std::byte> elements, DType dtype) {
  std::vector<float> values(elements.size() / size_of(dtype));
  convert(elements, dtype, std::as_writable_bytes(std::span(values)), DType::f32);
  return values;
}

// Small integers, whose products and sums are exact in any order.
struct Matrix {
  std::vector<float> values;
  int width;
  void* memory;

  Matrix(int rows, int columns, DType dtype, Arena& arena, test::Random& random)
      : values(static_cast<size_t>(rows) * columns), width(columns) {
    for (float& value : values) value = static_cast<float>(random.between(-2, 2));
    std::vector<std::byte> elements(values.size() * size_of(dtype));
    convert(std::as_bytes(std::span(values)), DType::f32, elements, dtype);
    memory = arena.allocate(elements.size(), "a test");
    check(cudaMemcpy(memory, elements.data(), elements.size(), cudaMemcpyHostToDevice), "testing");
  }

  float at(int row, int column) const { return values[static_cast<size_t>(row) * width + column]; }
};

struct Case {
  int rows;
  int inputs;
  int outputs;
  bool gated = false;
  bool wide = false;
  bool adds = false;
};

std::vector<float> expected(Case size, const Matrix& in, const Matrix& weight, const Matrix& bias,
                            const Matrix& residual) {
  std::vector<float> out;
  for (int row = 0; row < size.rows; ++row) {
    const auto product = [&](int output) {
      float sum = bias.at(0, output);
      for (int i = 0; i < size.inputs; ++i) sum += in.at(row, i) * weight.at(output, i);
      return sum;
    };
    for (int output = 0; output < size.outputs; ++output) {
      float x = product(output);
      if (size.gated) x = x / (1 + std::exp(-x)) * product(size.outputs + output);
      out.push_back(size.adds ? x + residual.at(row, output) : x);
    }
  }
  return out;
}

void try_every_tiling(Case size, DType dtype) {
  const Stream stream = make_stream();
  const Queue queue{stream.get(), dtype, describe(find_gpu())};
  if (!queue.gpu.hopper) GTEST_SKIP() << "needs a Hopper GPU";
  Arena arena;
  test::Random random(size.rows);
  const int width = size.outputs * (size.gated ? 2 : 1);
  const Matrix in(size.rows, size.inputs, dtype, arena, random);
  const Matrix weight(width, size.inputs, dtype, arena, random);
  const Matrix bias(1, width, dtype, arena, random);
  const Matrix residual(size.rows, size.outputs, dtype, arena, random);
  const std::vector<float> truth = expected(size, in, weight, bias, residual);

  const DType out_type = size.wide ? DType::f32 : dtype;
  std::vector<std::byte> out((truth.size() + size.outputs) * size_of(out_type));
  const LinearArgs args{.rows = size.rows,
                        .inputs = size.inputs,
                        .outputs = size.outputs,
                        .in = in.memory,
                        .weight = weight.memory,
                        .epilogue = {bias.memory, size.gated, size.adds ? residual.memory : nullptr,
                                     size.wide, size.gated ? kSilu : Activation{}},
                        .out = arena.allocate(out.size(), "a test")};
  auto* partials = arena.allocate<float>(max_split_floats(queue.gpu), "a test");
  for (const Tiling& tiling : possible_tilings(queue.gpu, args, true)) {
    check(cudaMemsetAsync(args.out, 0xff, out.size(), queue.stream), "testing");
    run_tiling(queue, args, tiling, partials);
    check(cudaStreamSynchronize(queue.stream), "testing");
    check(cudaMemcpy(out.data(), args.out, out.size(), cudaMemcpyDeviceToHost), "testing");
    const std::vector<float> got = widen(out, out_type);
    int wrong = 0;
    for (size_t i = 0; i < got.size(); ++i) {
      const bool right = i < truth.size()
                             ? std::abs(got[i] - truth[i]) <= 0x1p-8 * std::abs(truth[i]) + 1e-3
                             : std::isnan(got[i]);
      wrong += right ? 0 : 1;
    }
    EXPECT_EQ(wrong, 0) << "with " << tiling.tokens << " tokens, " << tiling.groups
                        << " groups and " << tiling.splits << " splits";
  }
}

using TiledLinear = test::GpuTest;

TEST_F(TiledLinear, SmallerThanATile) { try_every_tiling({1, 8, 8}, DType::bf16); }
TEST_F(TiledLinear, ManyLapsOfTheRing) {
  try_every_tiling({.rows = 213, .inputs = 3528, .outputs = 168, .adds = true}, DType::f16);
}
TEST_F(TiledLinear, Gated) {
  try_every_tiling({.rows = 270, .inputs = 136, .outputs = 296, .gated = true}, DType::bf16);
}
TEST_F(TiledLinear, Wide) {
  try_every_tiling({.rows = 37, .inputs = 200, .outputs = 1064, .wide = true}, DType::f16);
}
TEST_F(TiledLinear, ManyTasksToABlock) { try_every_tiling({2100, 136, 2216}, DType::bf16); }

// Each product adds to its input in place, and starts while the one before it still runs.
TEST_F(TiledLinear, OnlySplitsChangeTheBitsOfAChain) {
  constexpr int kRows = 75;
  constexpr int kWidth = 712;
  constexpr size_t kSize = size_t{kRows} * kWidth;
  const Stream stream = make_stream();
  const Queue queue{stream.get(), DType::bf16, describe(find_gpu())};
  if (!queue.gpu.hopper) GTEST_SKIP() << "needs a Hopper GPU";
  Arena arena;
  auto* weight = arena.allocate<uint16_t>(size_t{kWidth} * kWidth, "a test");
  auto* sum = arena.allocate<uint16_t>(kSize, "a test");
  auto* normed = arena.allocate<uint16_t>(kSize, "a test");
  auto* partials = arena.allocate<float>(max_split_floats(queue.gpu), "a test");
  fill_with_values(queue, weight, size_t{kWidth} * kWidth);
  const NormArgs norm{weight, 1e-5F};
  const LinearArgs args{kRows, kWidth, kWidth, normed, {}, weight, {.residual = sum}, sum};

  std::map<int, std::vector<uint16_t>> by_splits;
  for (const Tiling& tiling : possible_tilings(queue.gpu, args, true)) {
    fill_with_values(queue, sum, kSize);
    fill_with_values(queue, normed, kSize);
    for (int i = 0; i < 20; ++i) {
      run_tiling(queue, args, tiling, partials, {norm, normed});
      if (tiling.splits == 1) rms_norm(queue, {kRows, kWidth}, sum, norm, normed);
    }
    check(cudaStreamSynchronize(queue.stream), "testing");
    std::vector<uint16_t> bits(kSize);
    check(cudaMemcpy(bits.data(), normed, 2 * kSize, cudaMemcpyDeviceToHost), "testing");
    ASSERT_TRUE(std::ranges::all_of(widen(std::as_bytes(std::span(bits)), queue.dtype),
                                    [](float x) { return std::isfinite(x); }));
    EXPECT_TRUE(by_splits.try_emplace(tiling.splits, bits).first->second == bits)
        << "with " << tiling.tokens << " tokens and " << tiling.groups << " groups";
  }
  EXPECT_FALSE(by_splits.at(1) == by_splits.at(2)) << "The comparison cannot see rounding.";
}

TEST(Tilings, PartialProductsFitAndNoSplitIsEmpty) {
  test::Random random(3);
  for (int i = 0; i < 300; ++i) {
    const Gpu gpu{.multiprocessors = random.pick({16, 114, 132})};
    const LinearArgs args{random.between(1, 600), random.between(1, 900), random.between(1, 5000)};
    EXPECT_EQ(choose_tiling(gpu, args, false).splits, 1);
    for (const Tiling& tiling : possible_tilings(gpu, args, true)) {
      if (tiling.splits == 1) continue;
      ASSERT_LT((tiling.splits - 1) * tiling.split_steps(args) * kStepColumns, args.inputs);
      ASSERT_LE(size_t{1} * tiling.splits * args.rows * pitch_of(args.outputs),
                max_split_floats(gpu));
    }
  }
}

}  // namespace
}  // namespace quire::cuda
