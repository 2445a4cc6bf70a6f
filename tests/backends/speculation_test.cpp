// With every proposer and every kind of cache, answers are those of plain decoding.

#include <numeric>

#include <gtest/gtest.h>

#include "backends/fixed_mask.h"
#include "backends/targets.h"
#include "models/drafting.h"
#include "support/run_requests.h"

namespace quire::test {
namespace {

using engine::SpeculationConfig;
using models::DraftKind;

// So few tokens that even random drafts are often right.
constexpr int kVocabulary = 7;
constexpr int kContext = 400;

models::Config config_of(std::string_view members) {
  return models::Config::parse(members).with_defaults(R"({"vocab_size": 7, "hidden_size": 40,
    "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 1, "head_dim": 32})");
}

constexpr auto kLlama = R"({"model_type": "llama", "num_hidden_layers": 5})";
constexpr auto kOneLayer = R"({"model_type": "qwen3", "num_hidden_layers": 1})";
constexpr auto kGemma = R"({"model_type": "gemma2", "sliding_window": 37})";
constexpr auto kDeepSeek = R"({"model_type": "deepseek_v3", "q_lora_rank": 16, "kv_lora_rank": 24,
  "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16, "n_routed_experts": 4,
  "n_group": 1, "topk_group": 1, "first_k_dense_replace": 2, "num_experts_per_tok": 4,
  "moe_intermediate_size": 24})";
constexpr auto kHybrid = R"({"model_type": "qwen3_5_text", "full_attention_interval": 2,
  "num_hidden_layers": 3, "linear_num_key_heads": 1, "linear_key_head_dim": 8,
  "linear_num_value_heads": 2, "linear_value_head_dim": 8, "linear_conv_kernel_dim": 4})";

struct Case {
  const char* name;
  const char* model;
  std::optional<Lookup> lookup;
  DraftKind kind = DraftKind::mtp;
  const char* drafter = model;
};

const Lookup kNgram{.shortest = 2, .longest = 4};
const Lookup kSuffix{.longest = 24, .votes = true, .least_share = 0.1F, .corpus_tokens = 300};

const std::vector<Case> kCases{
    {"ngram", kLlama, kNgram},
    {"ngram under a window", kGemma, kNgram},
    {"suffix with a state", kHybrid, kSuffix},
    {"a draft model", kLlama, {}, DraftKind::model, kOneLayer},
    {"a draft model with a window, for a state", kHybrid, {}, DraftKind::model, kGemma},
    {"eagle under a window", kGemma, {}, DraftKind::eagle, kOneLayer},
    {"eagle3", kLlama, {}, DraftKind::eagle3, kOneLayer},
    {"mtp with latents", kDeepSeek},
    {"mtp with a state", kHybrid},
};

std::vector<engine::Request> varied_requests() {
  Random random(3);
  const std::vector<TokenId> common = random.tokens(320, kVocabulary);
  std::vector<engine::Request> requests;
  for (const int length : {1, 32, 33, 320, 64, 129, 2, 7, 12, 49, 3, 20}) {
    engine::Request& request = requests.emplace_back(
        engine::Request{.prompt = length > 30 ? std::vector(common.begin(), common.begin() + length)
                                              : random.tokens(length, kVocabulary),
                        .sampling = {.seed = requests.size(),
                                     .temperature = random.pick({0.F, 0.7F}),
                                     .top_p = random.pick({1.F, 0.9F}),
                                     .frequency_penalty = random.pick({0.F, 0.2F}),
                                     .logprobs = kVocabulary,
                                     .prompt_logprobs = length == 12 ? 1 : Sampling::kNoLogprobs},
                        .max_tokens = random.between(40, 80)});
    if (length < 30) request.max_tokens *= 2;  // Many start at once, and outgrow a small cache.
    if (length % 3 == 0) request.constraint = std::make_shared<FixedMask>(random, kVocabulary, 0.7);
    if (length % 7 != 0) continue;
    request.min_tokens = 25;
    request.stop_tokens = {TokenId{4}};
  }
  return requests;
}

struct Arrangement {
  int rows;
  int tokens;
  int whole_requests;  // That the cache has room for.
  int drafts;
  int steps_in_flight;
};

Outcome run(const Target& target, const Case& test, Arrangement arrangement,
            std::vector<engine::Request> requests = varied_requests()) {
  using enum SpeculationConfig::Proposer;
  const auto [rows, tokens, whole_requests, drafts, steps_in_flight] = arrangement;
  const auto weights = models::random_weights();
  Program program = models::build_model(config_of(test.model), *weights).program;
  engine::SchedulerConfig config{.limits = {rows, tokens, tokens, kContext, 16},
                                 .pages = 1,
                                 .steps_in_flight = steps_in_flight,
                                 .speculation = {.drafts = drafts, .adapts = false}};
  if (drafts > 0 && !test.lookup) {
    program =
        models::add_drafter(program, {test.kind, config_of(test.drafter), *weights}, {}).program;
    config.speculation.proposer = test.kind == DraftKind::model ? model : head;
  } else {
    fuse(program);
    select_early(program);
    config.speculation.keeps_answers = drafts > 0 && test.lookup->corpus_tokens > 0;
  }
  const CacheLayout layout = target.compile(program, *weights, config)->cache_layout();
  config.pages =
      whole_requests * static_cast<int>(engine::pages_for_request(layout, config.limits));
  const auto executable = target.compile(program, *weights, config, 2,
                                         {drafts, drafts > 0 ? test.lookup : std::nullopt});
  return run_requests(*executable, config, std::move(requests));
}

void expect_hits_and_misses(const engine::DraftCounts& drafts) {
  EXPECT_GT(drafts.all_accepted(), 10);
  EXPECT_GT(drafts.tokens, drafts.all_accepted() + 10);
}

class ExactSpeculation : public testing::TestWithParam<Target> {};

TEST_P(ExactSpeculation, ChangesNoBitOfAnAnswer) {
  for (const Case& test : kCases) {
    SCOPED_TRACE(test.name);
    const std::vector<Answer> expected = run(GetParam(), test, {16, 512, 9, 0, 1}).answers;
    const Outcome overlapped = run(GetParam(), test, {5, 100, 9, 4, 2});
    EXPECT_TRUE(overlapped.answers == expected);
    EXPECT_GT(overlapped.statistics.prefix_hits, 0);
    expect_hits_and_misses(overlapped.statistics.drafts);
    const Outcome crowded = run(GetParam(), test, {16, 77, 1, 19, 1});
    EXPECT_TRUE(crowded.answers == expected) << "with preemption";
    EXPECT_GT(crowded.statistics.preemptions, 0);
  }
}

// Any fault in its positions, its cache or the shared pages would show as a miss.
TEST_P(ExactSpeculation, AModelThatDraftsForItselfIsAlwaysRight) {
  std::vector<engine::Request> requests = varied_requests();
  for (engine::Request& request : requests) request = {.prompt = request.prompt, .max_tokens = 50};
  const engine::DraftCounts drafts =
      run(GetParam(), {"", kGemma, {}, DraftKind::model}, {5, 100, 9, 3, 2}, requests)
          .statistics.drafts;
  EXPECT_GT(drafts.tokens, 300);
  EXPECT_EQ(drafts.all_accepted(), drafts.tokens);
}

// The kernels differ in nothing that drafts add, so the fastest of the CPU's stands for all.
std::vector<Target> exact_targets() {
  std::vector<Target> targets = invariant_targets();
  const std::string fastest = targets.front().kernels;
  std::erase_if(targets,
                [&](const Target& one) { return !one.invariant && one.kernels != fastest; });
  return targets;
}

INSTANTIATE_TEST_SUITE_P(Backends, ExactSpeculation, testing::ValuesIn(exact_targets()),
                         testing::PrintToStringParamName());

// The mean and the largest distance of the logprobs from those of the same tokens as a prompt.
std::pair<double, double> errors_of(const Target& target, const Case& test,
                                    const std::vector<Answer>& answers) {
  std::vector<engine::Request> prompts = varied_requests();
  for (size_t i = 0; i < prompts.size(); ++i) {
    prompts[i] = {.prompt = prompts[i].prompt, .sampling = {.prompt_logprobs = 0}, .max_tokens = 0};
    for (const engine::ScoredToken& drawn : answers[i].tokens)
      prompts[i].prompt.push_back(drawn.token);
  }
  const std::vector<Answer> scored = run(target, test, {16, 512, 9, 0, 1}, prompts).answers;
  std::vector<double> errors;
  for (size_t i = 0; i < prompts.size(); ++i) {
    const std::vector<engine::ScoredToken>& drawn = answers[i].tokens;
    const auto scores = std::span(scored[i].prompt_scores).last(drawn.size());
    for (size_t j = 0; j < drawn.size(); ++j)
      errors.push_back(std::abs(drawn[j].logprob - scores[j].logprob));
  }
  return {std::reduce(errors.begin(), errors.end()) / std::ssize(errors), std::ranges::max(errors)};
}

// A GPU's sums then depend on the batch, so no two runs give the same bits.
TEST(Speculation, OnAGpuIsAsCloseToFloat32AsPlainDecodingIs) {
  if (!has_nvidia_gpu()) GTEST_SKIP() << "needs a GPU";
  const Target gpu{"cuda", DType::f16};
  const Target exact{cpu_targets().front().kernels, DType::f32};
  for (const Case& test : kCases) {
    SCOPED_TRACE(test.name);
    const Outcome outcome = run(gpu, test, {5, 100, 9, 9, 2});
    expect_hits_and_misses(outcome.statistics.drafts);
    const auto [mean, largest] = errors_of(exact, test, outcome.answers);
    const auto [plain_mean, plain_largest] =
        errors_of(exact, test, run(gpu, test, {5, 100, 9, 0, 2}).answers);
    EXPECT_LT(mean, 1.5 * plain_mean);
    EXPECT_LT(largest, 4 * plain_largest);
  }
}

}  // namespace
}  // namespace quire::test
