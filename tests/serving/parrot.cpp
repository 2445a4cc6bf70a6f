#include "serving/parrot.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <limits>
#include <map>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/rounding.h"

namespace quire::test {
namespace {

using namespace std::chrono_literals;

class Parrot final : public Executable {
 public:
  Parrot(TokenId eos, int vocab_size, std::function<void(const Sampling&)> on_start)
      : eos_(eos), vocab_size_(vocab_size), on_start_(std::move(on_start)) {}

  size_t page_bytes() const override { return 1; }
  size_t cache_budget(double /*share*/) const override { return 0; }
  void allocate_cache(int /*pages*/) override {}

  void launch(const Step& step) override {
    for (const RowSetup& setup : step.setups) {
      const auto prompt = setup.tokens.of(step.tokens).first(setup.prompt_length);
      Row& row = rows_[setup.row] = {{prompt.begin(), prompt.end()}, setup.sampling};
      row.cycle.push_back(eos_);
      if (on_start_) on_start_(setup.sampling);
    }
    Pending& pending = pending_.emplace_back();
    for (const Span& span : step.spans) {
      const Row& row = rows_.at(span.row);
      if (const uint64_t seed = row.sampling.seed; seed >= kSlowSeed && seed <= kFailingSeed) {
        pending.cue = std::max(pending.cue, seed);
      }
      run(span, row, span.biases.of(step.biases), pending.result);
      if (span.mask != Span::kNoMask) pending.masked.push_back(pending.result.outputs.size() - 1);
    }
  }

  void supply_masks(const MaskWriter& write) override {
    Pending& pending = pending_.back();
    const size_t words = mask_words(vocab_size_);
    std::vector<uint32_t> masks(pending.masked.size() * words);
    write(masks);
    for (size_t i = 0; i < pending.masked.size(); ++i) {
      Output& output = pending.result.outputs[pending.masked[i]];
      for (int id = 0; !allows(&masks[i * words], output.token); ++id) output.token = TokenId{id};
      if (output.alternatives.count > 0)
        pending.result.alternatives[output.alternatives.first].token = output.token;
    }
  }

  StepResult collect() override {
    Pending pending = std::move(pending_.front());
    pending_.pop_front();
    if (pending.cue == kFailingSeed) throw Error("the parrot is no more");
    if (pending.cue == kStuckSeed) std::this_thread::sleep_for(1h);
    if (pending.cue != 0) std::this_thread::sleep_for(5ms);
    return std::move(pending.result);
  }

 private:
  struct Row {
    std::vector<TokenId> cycle;  // The prompt and EOS.
    Sampling sampling;
  };

  struct Pending {
    StepResult result;
    std::vector<size_t> masked;  // Outputs.
    uint64_t cue = 0;
  };

  static void run(const Span& span, const Row& row, std::span<const TokenBias> biases,
                  StepResult& result) {
    const int end = span.position + span.length;
    const size_t prompt_length = row.cycle.size() - 1;
    for (int next = end - span.outputs + 1; next <= end; ++next) {
      if (!span.draws || next < end) {
        emit(row.cycle[next], row.sampling.prompt_logprobs, result);
        continue;
      }
      TokenId token = row.cycle[(next - prompt_length) % row.cycle.size()];
      for (const TokenBias& bias : biases) {
        if (bias.bias == 100) token = bias.token;
      }
      emit(token, row.sampling.logprobs, result);
    }
  }

  static void emit(TokenId token, int count, StepResult& result) {
    const Range range{static_cast<int32_t>(result.alternatives.size()), std::max(count, 0)};
    result.outputs.push_back({token, -0.5F, 1, range});
    if (count > 0) result.alternatives.push_back({token, -0.5F});
    for (int id = 0; std::ssize(result.alternatives) < range.first + range.count; ++id) {
      if (TokenId{id} == token) continue;
      result.alternatives.push_back({TokenId{id}, -std::numeric_limits<float>::infinity()});
    }
  }

  TokenId eos_;
  int vocab_size_;
  std::function<void(const Sampling&)> on_start_;
  std::map<RowId, Row> rows_;
  std::deque<Pending> pending_;
};

}  // namespace

serving::LoadedModel parrot(const text::Tokenizer& tokenizer, int context,
                            std::function<void(const Sampling&)> on_start) {
  constexpr int kRows = 256;
  constexpr int kPageSize = 16;
  constexpr int kPadding = 8;  // Ids that the tokenizer does not know.
  const int vocab_size = tokenizer.size() + kPadding;
  std::vector<serving::Replica> replicas(1);
  replicas[0].executable =
      std::make_unique<Parrot>(*tokenizer.eos(), vocab_size, std::move(on_start));
  return {.replicas = std::move(replicas),
          .scheduler = {.limits = {kRows, 2048, 2048, context, kPageSize},
                        .pages = kRows * ceil_div(context, kPageSize),
                        .vocab_size = vocab_size},
          .dtype = DType::f32,
          .vocab_size = vocab_size};
}

}  // namespace quire::test
