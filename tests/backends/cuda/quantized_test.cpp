#include "backends/cuda/every_kernel.h"
#include "backends/op_programs.h"
#include "backends/schemes.h"

namespace quire::test {
namespace {

using CudaQuantized = GpuTest;

constexpr StepLimits kLimits{
    .rows = 300, .tokens = 300, .outputs = 300, .context = 32, .page_size = 16};

// Every epilogue, with sizes that fill no slab and no band.
Program products(Activation gate, int width = 168, int inner = 1100) {
  return around(width, [=](const Scope& root, Value x) {
    x = linear(
        x, {test_layer(root / "a", width - 30, width, true), test_layer(root / "b", 30, width)});
    const Value hidden = gated_linear(normalize(x, (root / "first").norm(width, 1e-6F)), gate,
                                      test_layer(root / "gate", inner, width, true),
                                      test_layer(root / "up", inner, width));
    x += linear(hidden, {test_layer(root / "down", width, inner, true)});
    return linear(normalize(x, (root / "second").norm(width, 1e-6F)),
                  {test_layer(root / "last", width, width)}, kTanh);
  });
}

void compare(const Program& program, DType dtype, const cuda::Gpu& gpu, double rounding = 0) {
  Twins twins(program, {.dtype = dtype, .limits = kLimits}, 0, gpu);
  if (rounding > 0) twins.allow_rounding(rounding);
  for (const int rows : {1, 3, 8, 9, 17, 50, 130, 300}) twins.decode(rows);
}

std::string label_of(const Quantization& quantization) {
  return describe(quantization.scheme) + (quantization.input_scale > 0 ? ", static" : ", dynamic");
}

std::vector<cuda::Gpu> gpus() { return {cuda::describe(cuda::find_gpu()), plain_gpu()}; }

TEST_F(CudaQuantized, EverySchemeAndBatch) {
  for (const Scheme& scheme : kSchemes) {
    SCOPED_TRACE(describe(scheme));
    const Program program =
        quantized(products(kSilu), {scheme}, /*shuffles=*/false, /*tables=*/true);
    compare(program, DType::bf16, gpus()[0]);
    compare(program, DType::f16, gpus()[scheme.group == 32 ? 0 : 1]);
  }
}

TEST_F(CudaQuantized, OrdersAndAnUnusualGate) {
  for (const cuda::Gpu& gpu : gpus()) {
    for (const Activation gate : {kSilu, {Activation::Kind::gelu}})
      compare(quantized(products(gate), {kSchemes[0]}, /*shuffles=*/true, /*tables=*/true),
              DType::f16, gpu);
  }
}

TEST_F(CudaQuantized, DeepProducts) {
  compare(quantized(products(kSilu, 72, 9000), {kSchemes[0]}), DType::f16, gpus()[0]);
}

// E4M3 has three bits after the point, and the reference does not round.
constexpr double kFp8Rounding = 0x1p-5;

// Only whole runs of 16 can be rounded by the gate that makes them.
TEST_F(CudaQuantized, InputsInFp8) {
  for (const Quantization& quantization : kFp8Inputs) {
    SCOPED_TRACE(label_of(quantization));
    compare(quantized(products(kSilu), quantization), DType::bf16, gpus()[0], kFp8Rounding);
    compare(quantized(products(kSilu, 168, 1104), quantization), DType::f16, gpus()[0],
            kFp8Rounding);
  }
}

// So deep a product is split, and the kernel that adds it up rounds the inputs of the next.
TEST_F(CudaQuantized, InputsInFp8AfterSplits) {
  for (const Quantization& quantization : kFp8Inputs) {
    SCOPED_TRACE(label_of(quantization));
    compare(quantized(products(kSilu, 72, 9008), quantization), DType::f16, gpus()[0],
            kFp8Rounding);
  }
}

TEST_F(CudaQuantized, ExpertsWithInputsInFp8) {
  for (const Quantization& quantization : kFp8Inputs) {
    SCOPED_TRACE(label_of(quantization));
    compare(quantized(bare_mixture(5, {.chosen = 2}, kSilu, true, 136, 140), quantization),
            DType::bf16, gpus()[0], kFp8Rounding);
    compare(quantized(bare_mixture(4, {.chosen = 4}, kSilu, false, 136, 144), quantization),
            DType::f16, gpus()[0], kFp8Rounding);
  }
}

using CudaRoundedAttention = EveryKernel;

// The long context is decoded in parts.
TEST_P(CudaRoundedAttention, LeavesItsResultInFp8) {
  for (const int size : {24, 64, 80, 128, 256, 512}) {
    SCOPED_TRACE(size);
    const Program program =
        bare_attention({.queries = 4, .keys = 2, .size = size, .is_projected = true});
    Twins twins = twins_for(quantized(program, kFp8Inputs[2]), DType::f16, {12, 700, 12, 700, 16});
    twins.allow_rounding(kFp8Rounding);
    twins.step({{0, 600}, {1, 14}});
    twins.step({{0, 1}, {1, 23}, {2, 1}});
    for (const int rows : {12, 2, 12}) twins.decode(rows);
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, CudaRoundedAttention,
                         testing::Values(Kernels::best, Kernels::invariant),
                         testing::PrintToStringParamName());

TEST_F(CudaQuantized, Experts) {
  for (const cuda::Gpu& gpu : gpus()) {
    for (const int scheme : {0, 1, 13}) {
      SCOPED_TRACE(scheme);
      compare(quantized(bare_mixture(5, {.chosen = 2}, kSilu, true, 136, 140), {kSchemes[scheme]},
                        /*shuffles=*/scheme == 0),
              DType::f16, gpu);
    }
  }
}

}  // namespace
}  // namespace quire::test
