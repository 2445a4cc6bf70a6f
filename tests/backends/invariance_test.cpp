// On the CPU, and on a GPU that is asked to, an answer is the same to the last bit, however its
// work is arranged.

#include "backends/op_programs.h"
#include "backends/schemes.h"
#include "backends/targets.h"
#include "support/random.h"
#include "support/run_requests.h"

namespace quire::test {
namespace {

constexpr auto kModel = R"({"model_type": "qwen3", "vocab_size": 307, "hidden_size": 104,
  "intermediate_size": 200, "num_hidden_layers": 2, "num_attention_heads": 6,
  "num_key_value_heads": 2, "head_dim": 40, "attention_bias": true})";
constexpr auto kWide = R"({"model_type": "llama", "vocab_size": 307, "hidden_size": 520,
  "intermediate_size": 600, "num_hidden_layers": 2, "num_attention_heads": 4,
  "num_key_value_heads": 1, "head_dim": 128})";
constexpr auto kLargestHeads = R"({"model_type": "llama", "vocab_size": 307, "hidden_size": 64,
  "intermediate_size": 40, "num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 256})";
constexpr auto kGemma = R"({"model_type": "gemma2", "vocab_size": 307, "hidden_size": 40,
  "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2,
  "num_key_value_heads": 1, "head_dim": 16, "sliding_window": 37})";
constexpr auto kDeepSeek = R"({"model_type": "deepseek_v2", "vocab_size": 307, "hidden_size": 40,
  "num_hidden_layers": 2, "num_attention_heads": 2, "q_lora_rank": 16, "kv_lora_rank": 24,
  "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16, "n_routed_experts": 5,
  "num_experts_per_tok": 2, "moe_intermediate_size": 20})";
constexpr auto kHybrid = R"({"model_type": "qwen3_5_text", "vocab_size": 307, "hidden_size": 40,
  "intermediate_size": 24, "num_hidden_layers": 2, "full_attention_interval": 2,
  "num_attention_heads": 2, "head_dim": 32, "linear_num_key_heads": 1, "linear_key_head_dim": 8,
  "linear_num_value_heads": 2, "linear_value_head_dim": 8, "linear_conv_kernel_dim": 4})";
constexpr int kContext = 352;

std::vector<engine::Request> related_requests(int vocab_size) {
  Random random(7);
  const std::vector<TokenId> common = random.tokens(300, vocab_size);
  std::vector<engine::Request> requests;
  for (const int length : {1, 31, 32, 33, 64, 300, 129, 2, 7, 12, 9, 3, 20, 5, 40, 11, 4, 6}) {
    requests.push_back({
        .prompt = length > 30 ? std::vector(common.begin(), common.begin() + length)
                              : random.tokens(length, vocab_size),
        .sampling = {.seed = requests.size(),
                     .temperature = random.pick({0.F, 0.8F}),
                     .top_p = random.pick({1.F, 0.9F}),
                     .frequency_penalty = random.pick({0.F, 0.5F}),
                     .logprobs = 2,
                     .prompt_logprobs =
                         random.pick({Sampling::kNoLogprobs, Sampling::kNoLogprobs, 1})},
        .max_tokens = random.between(20, 50),
    });
  }
  return requests;
}

void expect_invariance(const Target& target, const Program& program) {
  const engine::SchedulerConfig probe{.limits = {1, 16, 1, kContext, 16}, .pages = 1};
  const CacheLayout layout =
      target.compile(program, *models::random_weights(), probe)->cache_layout();
  const auto run = [&](const engine::SchedulerConfig& config, int threads) {
    const auto executable = target.compile(program, *models::random_weights(), config, threads);
    return run_requests(*executable, config, related_requests(program.vocab_size()));
  };
  const auto arranged = [&](int rows, int tokens, int requests) {
    const StepLimits limits{rows, tokens, tokens, kContext, 16};
    return engine::SchedulerConfig{
        limits, requests * static_cast<int>(engine::pages_for_request(layout, limits))};
  };

  engine::SchedulerConfig alone = arranged(1, kContext, 1);
  alone.prefix_caching = false;
  alone.steps_in_flight = 1;
  const std::vector<Answer> expected = run(alone, 1).answers;

  const Outcome together = run(arranged(32, 1024, 9), 2);
  EXPECT_GT(together.statistics.prefix_hits, 0);
  EXPECT_TRUE(together.answers == expected) << "in one batch";

  EXPECT_TRUE(run(arranged(5, 13, 9), 3).answers == expected) << "in small chunks";

  const Outcome crowded = run(arranged(32, 77, 1), 1);
  EXPECT_GT(crowded.statistics.preemptions, 0);
  EXPECT_TRUE(crowded.answers == expected) << "with preemption";
}

class Invariance : public testing::TestWithParam<Target> {};

TEST_P(Invariance, BatchChunkingCachePreemptionAndThreadsChangeNothing) {
  expect_invariance(GetParam(), random_model(kModel));
}

TEST_P(Invariance, WithLongRowsAndLargeHeads) {
  expect_invariance(GetParam(), random_model(kWide));
  expect_invariance(GetParam(), random_model(kLargestHeads));
}

TEST_P(Invariance, WithWindowsLatentsExpertsAndStates) {
  for (const char* config : {kGemma, kDeepSeek, kHybrid}) {
    SCOPED_TRACE(config);
    expect_invariance(GetParam(), random_model(config));
  }
}

TEST_P(Invariance, WithQuantizedWeightsAndCache) {
  expect_invariance(GetParam(), quantized(random_model(kModel), {kSchemes[0]}, /*shuffles=*/true));
  expect_invariance(GetParam(),
                    with_fp8_cache(quantized(random_model(kWide), {{Code::fp8}, true}), Fp8::e4m3));
  expect_invariance(GetParam(), quantized(random_model(kModel), kFp8Inputs[3]));
  expect_invariance(GetParam(), quantized(random_model(kDeepSeek), kFp8Inputs[1]));
}

INSTANTIATE_TEST_SUITE_P(Backends, Invariance, testing::ValuesIn(invariant_targets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quire::test
