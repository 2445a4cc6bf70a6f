#include <gmock/gmock.h>

#include "backends/cuda/twins.h"
#include "base/error.h"
#include "program/builder.h"

namespace quire::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr auto kOddSizes = R"({"model_type": "llama", "vocab_size": 2347, "hidden_size": 1101,
  "intermediate_size": 2603, "num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 64,
  "attention_bias": true, "mlp_bias": true})";
constexpr auto kSmall = R"({"model_type": "qwen3", "vocab_size": 61, "hidden_size": 136,
  "intermediate_size": 152, "num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 32,
  "num_key_value_heads": 1})";
constexpr StepLimits kLimits{.rows = 9, .tokens = 32, .outputs = 9, .context = 32, .page_size = 16};

using CudaExecutable = GpuTest;

// Wide enough for several tiles to a block, and several sweeps to a tile.
TEST_F(CudaExecutable, StreamsAndMultipliesOddSizes) {
  for (const bool fused : {true, false}) {
    Twins twins(random_model(kOddSizes, fused), {fused ? DType::f16 : DType::bf16, kLimits});
    for (const int rows : {1, 2, 5, 8, 9}) twins.decode(rows);
    twins.step({{0, 3}, {1, 1}});
  }
}

TEST_F(CudaExecutable, OddSizesWithoutHopper) {
  Twins twins(random_model(kOddSizes), {DType::f16, kLimits}, 0, plain_gpu());
  for (const int rows : {1, 5, 8, 9}) twins.decode(rows);
}

TEST_F(CudaExecutable, LogitsMayHaveBiasesAndAGate) {
  Program program;
  const Scope root(program);
  const auto head = [&](const char* name, bool bias) { return (root / name).dense(77, 50, bias); };
  const Value x = normalize(select_outputs(embed(program, (root / "table").embedding(77, 50))),
                            (root / "norm").norm(50, 1e-6F));
  program.result = gated_linear(x, kSilu, head("gate", false), head("up", true)).id;
  Twins twins(program, {DType::f16, kLimits});
  for (const int rows : {3, 9}) twins.decode(rows);
}

TEST_F(CudaExecutable, EdgesOfGraphSizes) {
  for (const bool graphs : {true, false}) {
    Twins twins(random_model(kSmall), {DType::f16, {290, 290, 290, 16, 16}, graphs});
    for (const int rows : {290, 1, 8, 9, 16, 17, 255, 256, 257, 289, 7}) twins.decode(rows);
  }
}

// Each is launched, then recorded, then replayed with other lengths.
TEST_F(CudaExecutable, MixedStepsArePaddedToGraphs) {
  constexpr int kRows = 41;
  for (const auto& [decoding, length] : {std::pair{0, 2}, {3, 100}, {9, 17}, {33, 130}, {40, 57}}) {
    Twins twins(random_model(kSmall), {DType::f16, {kRows, 200, kRows, 600, 16}});
    for (int turn = 0; turn < 4; ++turn) {
      std::vector<Twins::Advance> advances{{turn, length + turn}};
      for (int i = 1; i <= decoding; ++i) advances.push_back({(turn + i) % kRows, 1});
      twins.step(advances);
    }
  }
}

TEST_F(CudaExecutable, BudgetFollowsTheShare) {
  const auto backend = select_backend(Device::cuda, {});
  const auto executable =
      backend->compile(random_model(kSmall), *models::random_weights(), {DType::bf16, kLimits});
  const auto total = static_cast<double>(backend->device().memory_bytes);
  EXPECT_EQ(executable->cache_budget(1e-6), 0U);
  EXPECT_GT(executable->cache_budget(0.2), 0U);
  EXPECT_LT(executable->cache_budget(0.2), 0.2 * total);
}

TEST_F(CudaExecutable, RefusesByName) {
  const auto refuses = [](const char* config, const CompileOptions& options, const char* cause) {
    const auto compile = [&] {
      select_backend(Device::cuda, {})
          ->compile(random_model(config), *models::random_weights(), options)
          ->allocate_cache(std::numeric_limits<int>::max());
    };
    EXPECT_THAT(compile, ThrowsMessage<Error>(HasSubstr(cause)));
  };
  refuses(kSmall, {DType::f32, kLimits}, "float32");
  CompileOptions invariant{.dtype = DType::f16, .limits = kLimits, .batch_invariant = true};
  EXPECT_THAT([&] { Twins(random_model(kSmall), invariant, 0, plain_gpu()); },
              ThrowsMessage<Error>(HasSubstr("Hopper")));
  invariant.limits.page_size = 8;
  refuses(kSmall, invariant, "invariant");
  refuses(kSmall, {DType::f16, {9, 32, 9, 32, 24}}, "page size");
  refuses(kSmall, {DType::f16, kLimits}, "GiB is needed for the cache");
  refuses(R"({"model_type": "llama", "vocab_size": 61, "hidden_size": 40, "intermediate_size": 8,
    "num_hidden_layers": 1, "num_attention_heads": 2})",
          {DType::f16, kLimits}, "head size");
  refuses(R"({"model_type": "llama", "vocab_size": 61, "hidden_size": 16384,
    "intermediate_size": 65536, "num_hidden_layers": 200, "num_attention_heads": 128})",
          {DType::f16, kLimits}, "GiB is needed for the weights");
}

TEST(CudaModule, SaysWhyItCannotRun) {
  if (has_nvidia_gpu()) GTEST_SKIP() << "needs a machine without a GPU";
  EXPECT_THAT([] { select_backend(Device::cuda, {}); },
              ThrowsMessage<Error>(testing::ContainsRegex("driver|GPU")));
}

}  // namespace
}  // namespace quire::test
