// Holds each back end's forward pass to the reference.

#include <algorithm>
#include <cmath>

#include "backends/against_reference.h"
#include "backends/op_programs.h"
#include "backends/schemes.h"
#include "backends/targets.h"
#include "support/random.h"

namespace quire::test {
namespace {

constexpr auto kLlama = R"({"model_type": "llama", "vocab_size": 307, "hidden_size": 72,
  "intermediate_size": 200, "num_hidden_layers": 2, "num_attention_heads": 3,
  "num_key_value_heads": 1, "head_dim": 64, "attention_bias": true, "mlp_bias": true})";
constexpr auto kQwen2 = R"({"model_type": "qwen2", "vocab_size": 211, "hidden_size": 168,
  "intermediate_size": 88, "num_hidden_layers": 2, "num_attention_heads": 7,
  "num_key_value_heads": 1, "tie_word_embeddings": true,
  "rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 64}})";
constexpr auto kQwen3 = R"({"model_type": "qwen3", "vocab_size": 130, "hidden_size": 104,
  "intermediate_size": 136, "num_hidden_layers": 2, "num_attention_heads": 4,
  "num_key_value_heads": 2, "head_dim": 128, "tie_word_embeddings": true})";
constexpr auto kNoGrouping = R"({"model_type": "llama", "vocab_size": 97, "hidden_size": 160,
  "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2})";

// Prompts are split across steps, steps mix prompts with decoding, and rows are used again.
const engine::SchedulerConfig kConfig{
    .limits = {.rows = 5, .tokens = 90, .outputs = 70, .context = 200, .page_size = 16},
    .pages = 80};

class Forward : public testing::TestWithParam<Target> {
 protected:
  static void compare(const Program& program, double coarsest = 0) {
    Random random(1);
    std::vector<engine::Request> requests;
    for (const int length : {1, 150, 15, 16, 33, 2, 61}) {
      requests.push_back({.prompt = random.tokens(length, program.vocab_size()),
                          .sampling = {.seed = requests.size(),
                                       .temperature = 1,
                                       .logprobs = 0,
                                       .prompt_logprobs = length == 33 ? Sampling::kNoLogprobs : 0},
                          .max_tokens = random.between(5, 20)});
    }
    expect_as_reference(GetParam(), program, kConfig, std::move(requests), coarsest);
  }
};

TEST_P(Forward, LlamaWithBiases) { compare(random_model(kLlama)); }
TEST_P(Forward, Qwen2WithYarnAndSevenHeadsToAKey) { compare(random_model(kQwen2)); }
TEST_P(Forward, Qwen3) { compare(random_model(kQwen3)); }
TEST_P(Forward, OneKeyToEachHead) { compare(random_model(kNoGrouping)); }
TEST_P(Forward, Unfused) { compare(random_model(kLlama, /*fused=*/false)); }

TEST_P(Forward, EveryActivationAndNorm) {
  using enum Activation::Kind;
  for (const Activation::Kind kind : {silu, gelu, gelu_tanh, relu, tanh}) {
    SCOPED_TRACE(static_cast<int>(kind));
    compare(rowwise_ops({kind, 1, 1.5F}));
  }
}

TEST_P(Forward, WindowsCapsSinksAndSharedCaches) {
  compare(bare_attention(
      {.queries = 4, .keys = 2, .size = 24, .window = 37, .has_extras = true, .is_shared = true}));
}

TEST_P(Forward, LatentAttention) {
  compare(bare_attention({.queries = 3, .keys = 1, .size = 40, .rotated_pairs = 4, .latent = 32}));
}

TEST_P(Forward, Mixtures) {
  compare(bare_mixture(7, {.chosen = 2, .renormalizes = true}, kSilu, false));
  compare(bare_mixture(40, {.chosen = 3}, {Activation::Kind::clamped_silu, 1.7F, 1}, true));
  compare(bare_mixture(12,
                       {.chosen = 4,
                        .sigmoid = true,
                        .renormalizes = true,
                        .scale = 0.5F,
                        .groups = 4,
                        .chosen_groups = 2,
                        .group_votes = 2},
                       {Activation::Kind::gelu}, false));
}

TEST_P(Forward, Scans) {
  compare(bare_scan(op::Scan::Rule::delta, 24, 40));
  compare(bare_scan(op::Scan::Rule::selective, 16, 8, 2));
}

// Outside fp32 the CPU rounds inputs to 8 bits, and the reference does not. Half a step is 1/254 of
// the largest of 32 values, which is over twice a typical one.
double input_rounding(const Target& target) {
  return target.dtype == DType::f32 || target.kernels == "cuda" ? 0 : 0x1p-7;
}

TEST_P(Forward, QuantizedLayersAndTiedTables) {
  compare(quantized(random_model(kQwen2), {kSchemes[0]}, /*shuffles=*/true, /*tables=*/true),
          input_rounding(GetParam()));
}

TEST_P(Forward, ProjectionsInDifferentSchemes) {
  size_t count = 0;
  const auto weights = models::random_weights([&](const WeightSpec&, models::Weights::Use) {
    return ++count % 5 == 0 ? std::nullopt
                            : std::optional(Quantization{kSchemes[count % kSchemes.size()]});
  });
  Program program = models::build_model(models::Config::parse(kLlama), *weights).program;
  ASSERT_FALSE(program.all<op::Join>().empty());
  fuse(program);
  select_early(program);
  compare(program, input_rounding(GetParam()));
}

TEST_P(Forward, QuantizedExperts) {
  compare(quantized(bare_mixture(7, {.chosen = 2}, kSilu, true), {kSchemes[8]}, /*shuffles=*/true),
          input_rounding(GetParam()));
}

// The reference rounds alike, but an error in 16 bits moves a few values to the next of fp8.
TEST_P(Forward, CacheInFp8) {
  const Program program =
      bare_attention({.queries = 4, .keys = 2, .size = 48, .window = 37, .has_extras = true});
  const bool is_exact = GetParam().dtype == DType::f32;
  compare(with_fp8_cache(program, Fp8::e4m3), is_exact ? 0x1p-11 : 0x1p-8);
  compare(with_fp8_cache(program, Fp8::e5m2), is_exact ? 0x1p-10 : 0x1p-7);
}

TEST_P(Forward, EncodersPoolInEveryWay) {
  const auto config =
      models::Config::parse(R"({"model_type": "bert", "vocab_size": 99, "hidden_size": 48,
    "intermediate_size": 60, "num_hidden_layers": 2, "num_attention_heads": 2})");
  const auto weights = models::random_weights();
  engine::SchedulerConfig whole{.limits = {4, 300, 300, 300, 16}, .pages = 40};
  whole.prefix_caching = whole.chunked_prefill = false;
  Random random(2);
  std::vector<engine::Request> requests;
  for (const int length : {1, 290, 17, 2, 16, 40}) {
    requests.push_back(
        {.prompt = random.tokens(length, 99),
         .max_tokens = 0,
         .vectors = length == 17 ? engine::Vectors::each_token : engine::Vectors::one,
         .second_segment = 9});
  }
  for (const models::Pooling& pooling :
       {models::Pooling{Pool::mean}, {Pool::last}, {Pool::first, true}}) {
    Program program = models::build_model(config, *weights, {pooling}).program;
    const auto truths =
        run_requests(*reference::compile(program, *weights, {GetParam().dtype, whole.limits}),
                     whole, requests)
            .answers;
    fuse(program);
    select_early(program);
    const auto answers =
        run_requests(*GetParam().compile(program, *weights, whole), whole, requests).answers;
    std::vector<double> errors;
    for (size_t i = 0; i < requests.size(); ++i) {
      ASSERT_EQ(answers[i].vectors.size(), (i == 2 ? 17U : 1U) * (pooling.classifies ? 2 : 48));
      std::ranges::transform(answers[i].vectors, truths[i].vectors, std::back_inserter(errors),
                             [](float got, float truth) { return std::abs(got - truth); });
    }
    expect_small(errors, "vectors", rounding_error(GetParam().dtype));
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, Forward, testing::ValuesIn(all_targets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quire::test
