// The shapes that small models do not reach: deep, tall and odd ones, on many threads.

#include "backends/cpu/linear.h"

#include <numeric>

#include "backends/cpu/kernel_sets.h"

namespace quire::test {
namespace {

struct Shape {
  int rows;
  int depth;
  std::vector<int> outputs;  // Of each projection. Only the last has a bias.
  bool gated = false;
};

// One Linear with a residual, and its weights.
class Layer final : public WeightSource {
 public:
  explicit Layer(const Shape& shape) : shape_(shape) {
    for (const int outputs : shape.outputs) {
      op_.projections.push_back({add_weight(outputs, shape.depth)});
      width_ = shape.gated ? outputs : width_ + outputs;
    }
    op_.projections.back().bias = add_weight(1, shape.outputs.back());
    op_.gated = shape.gated;
    program_.ops = {op_};
    in_ = TestMatrix::filled(shape.rows, shape.depth, random_);
    residual_ = TestMatrix::filled(shape.rows, width_, random_);
  }

  void read(const WeightSpec& weight, int first_row, DType type,
            std::span<std::byte> out) const override {
    const size_t row_bytes = weight.columns * size_of(type);
    for (int row = first_row; !out.empty(); ++row, out = out.subspan(row_bytes)) {
      convert(std::as_bytes(tensors_[std::stoi(weight.name)][row]), DType::f32,
              out.first(row_bytes), type);
    }
  }

  TestMatrix run(const cpu::Kernels& kernels, int threads, int rows_at_once) {
    cpu::Processor processor(kernels, threads);
    cpu::Weights weights(program_, kernels);
    weights.load(*this, processor.pool);
    cpu::LinearRunner runner(processor, rows_at_once * round_up(shape_.depth, cpu::kChunk));
    TestMatrix out = residual_;
    for (int row = 0; row < shape_.rows; row += rows_at_once) {
      runner.run({.rows = std::min(rows_at_once, shape_.rows - row),
                  .in = in_.from(row),
                  .weights = &weights.matrix(op_.projections[0].weight),
                  .activation = shape_.gated ? kSilu : Activation{},
                  .residual = out.from(row),
                  .out = out.from(row)});
    }
    return out;
  }

  std::vector<double> expected(int row) {
    std::vector<double> results;
    for (const op::Projection& projection : op_.projections) {
      for (int output = 0; output < program_[projection.weight].rows; ++output) {
        const std::span<float> weights = tensors_[raw(projection.weight)][output];
        const double bias = projection.bias ? tensors_[raw(*projection.bias)][0][output] : 0;
        results.push_back(
            std::inner_product(weights.begin(), weights.end(), in_[row].begin(), bias));
      }
    }
    for (int i = 0; i < width_; ++i) {
      if (shape_.gated) results[i] *= results[width_ + i] / (1 + std::exp(-results[i]));
      results[i] += residual_[row][i];
    }
    results.resize(width_);
    return results;
  }

  // Makes the sums inexact, so that their order shows.
  void roughen_input() {
    for (int row = 0; row < shape_.rows; ++row) {
      for (float& value : in_[row]) value *= std::exp(static_cast<float>(-9 * random_.fraction()));
    }
  }

 private:
  WeightId add_weight(int rows, int columns) {
    const auto id = static_cast<int32_t>(tensors_.size());
    program_.weights.push_back({std::to_string(id), WeightSpec::Role::matrix, rows, columns});
    tensors_.push_back(TestMatrix::filled(rows, columns, random_));
    return WeightId{id};
  }

  Shape shape_;
  Random random_{1};
  Program program_;
  op::Linear op_{};
  int width_ = 0;
  mutable std::vector<TestMatrix> tensors_;
  TestMatrix in_{0, 0};
  TestMatrix residual_{0, 0};
};

class CpuLinear : public testing::TestWithParam<KernelSet> {
 protected:
  // The sums are exact in fp32, so only the gate's exponential and the last sum round.
  static void check(const Shape& shape, int threads) {
    Layer layer(shape);
    TestMatrix out = layer.run(GetParam().kernels, threads, shape.rows);
    for (int row = 0; row < shape.rows; ++row) {
      const std::vector<double> expected = layer.expected(row);
      for (size_t i = 0; i < expected.size(); ++i) {
        const double tolerance = shape.gated ? 1e-6 * (1 + std::abs(expected[i])) : 0;
        ASSERT_NEAR(out[row][i], expected[i], tolerance)
            << "row " << row << " of " << shape.rows << ", column " << i;
      }
    }
  }
};

TEST_P(CpuLinear, EveryCountOfRowsWithOddSizes) {
  Random random(2);
  const auto size = [&] { return random.between(1, 70); };
  for (int rows = 1; rows <= 26; ++rows) {
    check({rows, size(), {size(), size(), size()}}, random.between(1, 3));
    const int outputs = size();
    check({rows, size(), {outputs, outputs}, true}, random.between(1, 3));
  }
}

TEST_P(CpuLinear, SeveralBandsAndStretches) { check({205, 2501, {40, 30}}, 2); }
TEST_P(CpuLinear, SeveralPanelsToATaskAndStretches) { check({14, 4301, {1100}}, 1); }
TEST_P(CpuLinear, PairsOfPanelsAndAnOddOne) {
  for (const int rows : {1, 2}) {
    check({rows, 70, {1500, 41}}, 1);
    check({rows, 70, {777, 777}, true}, 1);
  }
}
TEST_P(CpuLinear, MoreThreadsThanPanels) { check({100, 33, {50, 50}, true}, 64); }

TEST_P(CpuLinear, RowsAndThreadsChangeNoBit) {
  const Shape shape{.rows = 205, .depth = 2501, .outputs = {65, 65}, .gated = true};
  Layer layer(shape);
  layer.roughen_input();
  TestMatrix alone = layer.run(GetParam().kernels, 1, 1);
  for (const auto& [threads, rows] : {std::pair{1, 205}, {1, 2}, {2, 16}, {17, 100}}) {
    TestMatrix together = layer.run(GetParam().kernels, threads, rows);
    for (int row = 0; row < shape.rows; ++row) {
      ASSERT_TRUE(std::ranges::equal(together[row], alone[row])) << row << " among " << rows;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, CpuLinear, testing::ValuesIn(kernel_sets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quire::test
