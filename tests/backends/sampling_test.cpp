// Holds each back end's sampler to the reference, on logits that every precision computes exactly.

#include <cmath>
#include <limits>

#include "backends/fixed_mask.h"
#include "backends/reference/sampler.h"
#include "backends/targets.h"
#include "program/builder.h"
#include "support/random.h"
#include "support/run_requests.h"

namespace quire::test {
namespace {

constexpr int kWidth = 64;

// Token t embeds as the unit vector t % kWidth, so its logits are that column of the head. They
// are multiples of 1/8, with many ties. The one attention layer adds nothing.
class LookupModel final : public WeightSource {
 public:
  explicit LookupModel(int vocab_size) : columns(kWidth, std::vector<float>(vocab_size)) {
    Random random(3);
    for (std::vector<float>& column : columns) {
      for (float& logit : column) {
        logit = static_cast<float>(std::round(-std::log(1 - random.fraction()) * 12) / 8 - 3);
      }
    }
    const Scope root(program);
    const auto matrix = [&](const char* name, int rows) {
      return (root / name).dense(rows, kWidth, false);
    };
    Value x = embed(program, (root / "table").embedding(vocab_size, kWidth));
    const Value qkv = linear(x, {matrix("q", kWidth), matrix("k", kWidth), matrix("v", kWidth)});
    x += linear(
        attend(qkv, {.heads = 1, .cache = add_cache(root.program(), {1, kWidth}), .scale = 1}),
        {matrix("o", kWidth)});
    program.result = linear(select_outputs(x), {matrix("head", vocab_size)}).id;
    fuse(program);
  }

  void read(const WeightSpec& weight, int first_row, DType type,
            std::span<std::byte> out) const override {
    std::vector<float> values(out.size() / size_of(type));
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t row = first_row + i / kWidth;
      if (weight.name == "table.weight") values[i] = row % kWidth == i % kWidth ? 1 : 0;
      if (weight.name == "head.weight") values[i] = columns[i % kWidth][row];
    }
    convert(std::as_bytes(std::span(values)), DType::f32, out, type);
  }

  std::span<const float> logits_after(TokenId token) const { return columns[raw(token) % kWidth]; }

  Program program;
  std::vector<std::vector<float>> columns;
};

// More rows than a GPU has blocks for the sampler, so that a block takes several.
const engine::SchedulerConfig kConfig{
    .limits = {.rows = 200, .tokens = 512, .outputs = 300, .context = 64, .page_size = 16},
    .pages = 500};

std::span<const uint32_t> mask_of(const engine::Request& request) {
  if (!request.constraint) return {};
  return dynamic_cast<const FixedMask&>(*request.constraint).bits;
}

engine::Request random_request(Random& random, int vocab_size) {
  engine::Request request{
      .prompt = random.tokens(random.between(1, 6), vocab_size),
      .sampling = {.seed = static_cast<uint64_t>(random.between(0, 1 << 30)),
                   .temperature = random.pick({0.F, 0.01F, 0.6F, 1.F, 1.F, 2.F}),
                   .top_p = random.pick({1.F, 1.F, 0.95F, 0.5F, 1e-5F}),
                   .min_p = random.pick({0.F, 0.F, 0.05F, 1.F}),
                   .top_k = random.pick({0, 0, 1, 7, 300, vocab_size + 5}),
                   .logprobs = random.pick({Sampling::kNoLogprobs, 0, 1, 20}),
                   .prompt_logprobs =
                       random.pick({Sampling::kNoLogprobs, Sampling::kNoLogprobs, 3})},
      .max_tokens = random.between(1, 12)};
  if (random.chance(0.4)) {
    request.sampling.repetition_penalty = random.pick({1.F, 0.5F, 2.F});
    request.sampling.presence_penalty = random.pick({0.F, -2.F, 1.5F});
    request.sampling.frequency_penalty = random.pick({0.F, -1.F, 0.25F});
  }
  if (random.chance(0.4)) {
    request.biases = {{TokenId{0}, 16},
                      {TokenId{vocab_size - 1}, 15},
                      {TokenId{5}, -std::numeric_limits<float>::infinity()}};
  }
  if (random.chance(0.3))
    request.constraint =
        std::make_shared<FixedMask>(random, vocab_size, random.pick({0., 0.01, 0.9}));
  if (random.chance(0.4))
    request.sampling.scores = static_cast<Sampling::Scores>(random.between(1, 3));
  return request;
}

void expect_score(float got, float truth) {
  if (std::isinf(truth)) {
    EXPECT_EQ(got, truth);
  } else {
    // A low temperature makes scores so large that a float's own spacing exceeds the usual bound.
    EXPECT_NEAR(got, truth, std::max(2e-5, std::abs(truth) * 1e-6));
  }
}

void expect_scores(const engine::ScoredToken& got, std::span<const float> logits, int alternatives,
                   bool as_logits = false) {
  if (alternatives == Sampling::kNoLogprobs) return;
  StepResult truth;
  reference::report(logits, got.token, alternatives, truth, as_logits);
  expect_score(got.logprob, truth.outputs[0].logprob);
  EXPECT_EQ(got.rank, truth.outputs[0].rank);
  ASSERT_EQ(got.alternatives.size(), truth.alternatives.size());
  for (size_t i = 0; i < got.alternatives.size(); ++i) {
    ASSERT_EQ(got.alternatives[i].token, truth.alternatives[i].token) << "alternative " << i;
    expect_score(got.alternatives[i].logprob, truth.alternatives[i].logprob);
  }
}

class Sampler : public testing::TestWithParam<Target> {
 protected:
  static void compare(const LookupModel& model, const std::vector<engine::Request>& requests) {
    const auto executable = GetParam().compile(model.program, model, kConfig);
    const std::vector<Answer> answers = run_requests(*executable, kConfig, requests).answers;
    int draws = 0;
    int different = 0;
    for (size_t i = 0; i < requests.size(); ++i) {
      SCOPED_TRACE(i);
      const auto& [prompt, sampling] = std::tie(requests[i].prompt, requests[i].sampling);
      for (size_t t = 0; t < answers[i].prompt_scores.size(); ++t) {
        EXPECT_EQ(answers[i].prompt_scores[t].token, prompt[t + 1]);
        expect_scores(answers[i].prompt_scores[t], model.logits_after(prompt[t]),
                      sampling.prompt_logprobs);
      }
      std::vector<TokenId> tokens = prompt;
      for (const engine::ScoredToken& got : answers[i].tokens) {
        const auto logits = model.logits_after(tokens.back());
        const auto [truth, processed] =
            reference::draw(logits, sampling, requests[i].biases, tokens,
                            static_cast<int>(prompt.size()), mask_of(requests[i]));
        EXPECT_TRUE(got.token == truth || sampling.temperature > 0);
        ++draws;
        different += got.token == truth ? 0 : 1;
        expect_scores(got, sampling.reports_processed() ? processed : logits, sampling.logprobs,
                      sampling.reports_logits());
        tokens.push_back(got.token);
      }
    }
    // A draw that lands within rounding of the edge between two tokens may fall on either side.
    EXPECT_LE(different, 1) << "of " << draws;
  }

  static void compare_random(int vocab_size, int count) {
    Random random(vocab_size);
    std::vector<engine::Request> requests(count);
    for (engine::Request& request : requests) request = random_request(random, vocab_size);
    compare(LookupModel(vocab_size), requests);
  }
};

TEST_P(Sampler, SmallVocabulary) { compare_random(101, 300); }
TEST_P(Sampler, LargeVocabulary) { compare_random(40009, 16); }

TEST_P(Sampler, WeighsRivalsTogether) {
  for (const int vocab_size : {101, 40009}) {
    Random random(vocab_size);
    std::vector<engine::Request> requests(24);
    for (engine::Request& request : requests) {
      request = random_request(random, vocab_size);
      request.sampling.rivals = vocab_size - random.pick({1, 10, vocab_size / 3, vocab_size - 1});
    }
    compare(LookupModel(vocab_size), requests);
  }
}

TEST_P(Sampler, ReportsTheWholeVocabulary) {
  const engine::Request request{.prompt = {TokenId{1}, TokenId{2}},
                                .sampling = {.logprobs = 2503, .prompt_logprobs = 1200},
                                .max_tokens = 3};
  compare(LookupModel(2503), {request, request});
}

TEST_P(Sampler, KeepsThousandsByRank) {
  constexpr int kVocabulary = 2503;
  Random random(6);
  std::vector<engine::Request> requests;
  for (const int top_k : {1024, 1025, 2000, kVocabulary - 1}) {
    for (const double allowed : {0.5, 1.0}) {
      requests.push_back({.prompt = random.tokens(2, kVocabulary),
                          .sampling = {.temperature = 1, .top_k = top_k, .logprobs = kVocabulary},
                          .max_tokens = 2});
      requests.back().sampling.scores = Sampling::Scores::processed_logits;
      requests.back().constraint = std::make_shared<FixedMask>(random, kVocabulary, allowed);
    }
  }
  compare(LookupModel(kVocabulary), requests);
}

TEST_P(Sampler, StaysInTheVocabularyWhateverTheLogits) {
  LookupModel model(101);
  std::ranges::fill(model.columns[1], std::numeric_limits<float>::quiet_NaN());
  Random random(5);
  std::vector<engine::Request> requests(40);
  for (engine::Request& request : requests) request = random_request(random, 101);
  const auto executable = GetParam().compile(model.program, model, kConfig);
  for (const Answer& answer : run_requests(*executable, kConfig, requests).answers) {
    for (const engine::ScoredToken& got : answer.tokens) {
      EXPECT_LT(static_cast<unsigned>(raw(got.token)), 101U);
      for (const TokenLogprob& other : got.alternatives) {
        EXPECT_LT(static_cast<unsigned>(raw(other.token)), 101U);
      }
    }
  }
}

// The sampler sees fp32 logits whatever the weights are, so one precision is enough.
std::vector<Target> bf16_targets() {
  std::vector<Target> targets = all_targets();
  std::erase_if(targets, [](const Target& target) { return target.dtype != DType::bf16; });
  return targets;
}

INSTANTIATE_TEST_SUITE_P(Backends, Sampler, testing::ValuesIn(bf16_targets()),
                         testing::PrintToStringParamName());

// Pearson's test against probabilities worked out by hand. 22.5 is exceeded once in 1,000 runs
// with six degrees of freedom, and less often with fewer.
void expect_distribution(Sampling sampling, const std::vector<double>& weights) {
  std::vector<float> logits;
  for (const float share : {8.F, 32.F, 1.F, 16.F, 4.F, 4.F, 0.1F})
    logits.push_back(std::log(share));
  constexpr int kDraws = 40000;
  std::vector<int> counts(logits.size());
  for (int i = 0; i < kDraws; ++i) {
    sampling.seed = i / 20;  // Neighbouring seeds and neighbouring positions.
    const std::vector<TokenId> history(i % 20);
    ++counts[raw(reference::draw(logits, sampling, {}, history, 0).token)];
  }
  double total = 0;
  for (const double weight : weights) total += weight;
  double chi_square = 0;
  for (size_t id = 0; id < counts.size(); ++id) {
    const double expected = kDraws * weights[id] / total;
    if (counts[id] > 0 || expected > 0) chi_square += std::pow(counts[id] - expected, 2) / expected;
  }
  EXPECT_LT(chi_square, 22.5);
}

TEST(ReferenceSampler, DrawsFromTheRightDistribution) {
  expect_distribution({.temperature = 1}, {8, 32, 1, 16, 4, 4, 0.1});
  expect_distribution({.temperature = 0.5, .top_k = 3}, {64, 1024, 0, 256, 0, 0, 0});
  expect_distribution({.temperature = 1, .top_k = 4}, {8, 32, 0, 16, 4, 4, 0});
  expect_distribution({.temperature = 1, .min_p = 0.2}, {8, 32, 0, 16, 0, 0, 0});
  expect_distribution({.temperature = 1, .top_p = 0.8}, {8, 32, 0, 16, 0, 0, 0});
  expect_distribution({.temperature = 1, .top_p = 0.8, .top_k = 3}, {0, 32, 0, 16, 0, 0, 0});
}

}  // namespace
}  // namespace quire::test
