// Holds each back end's forward pass to the reference.

#include <algorithm>
#include <cmath>

#include "backends/reference/reference_backend.h"
#include "backends/targets.h"
#include "support/random.h"
#include "support/run_requests.h"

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
constexpr engine::SchedulerConfig kConfig{
    .limits = {.rows = 5, .tokens = 90, .outputs = 70, .context = 200, .page_size = 16},
    .pages = 40};

// The relative error of one rounding. For fp32, that of a long sum and of a fast exponential.
double rounding_error(DType dtype) {
  if (dtype == DType::f32) return 0x1p-19;
  return dtype == DType::f16 ? 0x1p-11 : 0x1p-8;
}

class Forward : public testing::TestWithParam<Target> {
 protected:
  // Generates on the target, then has the reference score the same tokens.
  static void compare(const Program& program) {
    const auto weights = models::random_weights();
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
    const auto target = GetParam().compile(program, *weights, kConfig);
    const std::vector<Answer> answers = run_requests(*target, kConfig, requests).answers;

    for (size_t i = 0; i < requests.size(); ++i) {
      ASSERT_EQ(std::ssize(answers[i].tokens), requests[i].max_tokens);
      for (const auto& drawn : answers[i].tokens) requests[i].prompt.push_back(drawn.token);
      requests[i].sampling.prompt_logprobs = 0;
      requests[i].max_tokens = 0;
    }
    const auto oracle = reference::compile(program, *weights, {GetParam().dtype, kConfig.limits});
    const std::vector<Answer> truths = run_requests(*oracle, kConfig, requests).answers;

    std::vector<double> prefill;
    std::vector<double> decode;
    for (size_t i = 0; i < requests.size(); ++i) {
      const std::span truth(truths[i].prompt_scores);
      add_errors(answers[i].prompt_scores, truth, prefill);
      add_errors(answers[i].tokens, truth.last(answers[i].tokens.size()), decode);
    }
    expect_small(prefill, "prefill");
    expect_small(decode, "decode");
  }

 private:
  static void add_errors(std::span<const engine::ScoredToken> got,
                         std::span<const engine::ScoredToken> truth, std::vector<double>& errors) {
    for (size_t t = 0; t < got.size(); ++t) {
      EXPECT_EQ(got[t].token, truth[t].token);
      errors.push_back(std::abs(got[t].logprob - truth[t].logprob));
    }
  }

  // Logits are near 1 in size, and pass through a few dozen independent roundings.
  static void expect_small(const std::vector<double>& errors, const char* phase) {
    const double unit = rounding_error(GetParam().dtype);
    double mean = 0;
    for (const double error : errors) mean += error / static_cast<double>(errors.size());
    EXPECT_LT(mean, 4 * unit) << phase;
    EXPECT_LT(std::ranges::max(errors), 20 * unit) << phase;
  }
};

TEST_P(Forward, LlamaWithBiases) { compare(random_model(kLlama)); }
TEST_P(Forward, Qwen2WithYarnAndSevenHeadsToAKey) { compare(random_model(kQwen2)); }
TEST_P(Forward, Qwen3) { compare(random_model(kQwen3)); }
TEST_P(Forward, OneKeyToEachHead) { compare(random_model(kNoGrouping)); }
TEST_P(Forward, Unfused) { compare(random_model(kLlama, /*fused=*/false)); }

INSTANTIATE_TEST_SUITE_P(Backends, Forward, testing::ValuesIn(all_targets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quire::test
