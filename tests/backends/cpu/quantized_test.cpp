// Products with quantized weights, against the weights that their definition gives.

#include "backends/cpu/kernel_sets.h"
#include "backends/cpu/linear.h"
#include "backends/schemes.h"

namespace quire::test {
namespace {

// Any bits at all, as long as they are finite.
QuantizedRows arbitrary_rows(const Scheme& scheme, int rows, int columns, Random& random) {
  QuantizedRows out(scheme, rows, columns);
  for (int row = 0; row < rows; ++row) {
    out.factor(row) = static_cast<float>(0.5 + random.fraction());
    for (int i = 0; i < columns; ++i) {
      const int code = random.between(0, (1 << bits_of(scheme.code)) - 1);
      out.codes(row)[i] = scheme.code == Code::fp8 && code % 128 == 127 ? 0 : code;
    }
    for (int i = 0; i < out.slabs() * scheme.halves(); ++i)
      out.halves(row)[i] = to_f16(static_cast<float>(2 * random.fraction() - 1));
    const int most = scheme.scaling == Scaling::tiny     ? 126
                     : scheme.scaling == Scaling::nested ? 255
                                                         : (1 << bits_of(scheme.code)) - 1;
    for (int i = 0; i < out.slabs() * scheme.bytes(); ++i)
      out.bytes(row)[i] = random.between(0, most);
  }
  return out;
}

// One Linear of two projections.
class Layer final : public WeightSource {
 public:
  Layer(const Quantization& quantization, int depth, int outputs, bool gated)
      : depth_(depth), gated_(gated) {
    for (const char* name : {"0", "1"}) {
      program_.weights.push_back({name, WeightSpec::Role::matrix, outputs, depth});
      program_.weights.back().quantization = quantization;
      stored_.push_back(arbitrary_rows(quantization.scheme, outputs, depth, random_));
    }
    program_.ops = {op::Linear{.projections = {{WeightId{0}}, {WeightId{1}}}, .gated = gated}};
  }

  void read(const WeightSpec&, int, DType, std::span<std::byte>) const override { FAIL(); }

  QuantizedRows read_quantized(const WeightSpec& weight, Range rows, Range columns) const override {
    QuantizedRows out(weight.quantization->scheme, rows.count, columns.count);
    for (int row = 0; row < rows.count; ++row)
      out.copy_row(row, stored_[std::stoi(weight.name)], rows.first + row, columns.first);
    return out;
  }

  // Whole numbers, with 127 in every chunk of the columns, so that rounding changes none.
  TestMatrix exact_input(int rows) {
    TestMatrix in(rows, depth_);
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < depth_; ++i) {
        const int value = i % cpu::kChunk == 0 || row == 1 ? 127 : random_.between(-127, 127);
        in[row][order() != nullptr ? (*order())[i] : i] = static_cast<float>(value);
      }
    }
    return in;
  }

  TestMatrix run(const cpu::Kernels& kernels, int threads, TestMatrix& in, int rows,
                 int rows_at_once) {
    cpu::Processor processor(kernels, threads);
    cpu::Weights weights(program_, kernels);
    weights.load(*this, processor.pool);
    cpu::LinearRunner runner(processor, rows_at_once * round_up(depth_, cpu::kChunk));
    TestMatrix out(rows, width());
    for (int row = 0; row < rows; row += rows_at_once) {
      runner.run({.rows = std::min(rows_at_once, rows - row),
                  .in = in.from(row),
                  .weights = &weights.matrix(WeightId{0}),
                  .out = out.from(row)});
    }
    return out;
  }

  void check(const cpu::Kernels& kernels, int threads, int rows) {
    TestMatrix in = exact_input(rows);
    TestMatrix out = run(kernels, threads, in, rows, rows);
    const int outputs = stored_[0].rows();
    std::vector<float> weights[2] = {std::vector<float>(depth_), std::vector<float>(depth_)};
    for (int column = 0; column < width(); ++column) {
      const int terms = gated_ ? 2 : 1;
      for (int i = 0; i < terms; ++i)
        stored_[column / outputs + i].dequantize(column % outputs, order(), weights[i]);
      for (int row = 0; row < rows; ++row) {
        double expected = 1;
        double size = 1;
        for (int i = 0; i < terms; ++i) {
          expected *= std::inner_product(weights[i].begin(), weights[i].end(), in[row].begin(), 0.);
          size *= 127 * std::accumulate(weights[i].begin(), weights[i].end(), 0.,
                                        [](double sum, float x) { return sum + std::abs(x); });
        }
        ASSERT_NEAR(out[row][column], expected, 1e-5 * size)
            << "row " << row << ", column " << column;
      }
    }
  }

 private:
  int width() const { return stored_[0].rows() * (gated_ ? 1 : 2); }
  const std::vector<int>* order() const { return program_.weights[0].quantization->order.get(); }

  int depth_;
  bool gated_;
  Random random_{1};
  Program program_;
  std::vector<QuantizedRows> stored_;
};

class CpuQuantized : public testing::TestWithParam<KernelSet> {};

TEST_P(CpuQuantized, EverySchemeWithOddSizes) {
  Random random(2);
  for (const Scheme& scheme : kSchemes) {
    SCOPED_TRACE(describe(scheme));
    for (const int rows : {1, 3, 14}) {
      const int depth = random.between(40, 300);
      const Quantization quantization{scheme, false, 0,
                                      rows == 3 ? shuffled_order(depth, random) : nullptr};
      Layer(quantization, depth, random.between(1, 50), random.between(0, 1) == 1)
          .check(GetParam().kernels, 2, rows);
    }
  }
}

TEST_P(CpuQuantized, RowsThreadsAndStretchesChangeNoBit) {
  constexpr int kRows = 100;
  constexpr int kDepth = 12001;
  Random random(4);
  TestMatrix in = TestMatrix::filled(kRows, kDepth, random);
  for (const Scheme& scheme : {kSchemes[0], kSchemes[1]}) {
    Layer layer({scheme}, kDepth, 3, true);
    TestMatrix alone = layer.run(GetParam().kernels, 1, in, 3, 1);
    TestMatrix together = layer.run(GetParam().kernels, 1, in, kRows, kRows);
    for (int row = 0; row < 3; ++row)
      ASSERT_TRUE(std::ranges::equal(together[row], alone[row])) << row;
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, CpuQuantized, testing::ValuesIn(kernel_sets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quire::test
