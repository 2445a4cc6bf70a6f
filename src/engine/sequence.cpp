#include "engine/sequence.h"

#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "base/error.h"

namespace quire::engine {
namespace {

ScoredToken scored(const Output& output, const StepResult& result) {
  const auto alternatives = output.alternatives.of(result.alternatives);
  return {output.token, output.logprob, output.rank, {alternatives.begin(), alternatives.end()}};
}

}  // namespace

Sequence::Sequence(Request request, Rank rank)
    : request_(std::move(request)),
      rank_(rank),
      constrained_(std::exchange(request_.constraint, nullptr) != nullptr),
      tokens_(std::move(request_.prompt)),
      prompt_length_(static_cast<int>(tokens_.size())) {
  const bool scores = request_.sampling.prompt_logprobs != Sampling::kNoLogprobs;
  if (!scores && request_.vectors != Vectors::each_token) scored_until_ = prompt_length_;

  std::ranges::sort(request_.stop_tokens);
  if (request_.min_tokens > 0) {
    std::set<TokenId> banned(request_.stop_tokens.begin(), request_.stop_tokens.end());
    banned.insert(request_.early_bans.begin(), request_.early_bans.end());
    early_biases_ = request_.biases;
    std::erase_if(early_biases_, [&](TokenBias b) { return banned.contains(b.token); });
    for (const TokenId token : banned) {
      early_biases_.push_back({token, -std::numeric_limits<float>::infinity()});
    }
  }
}

int Sequence::remaining() const {
  // A request for no tokens still draws one, and drops it, so that it ends like any other.
  const bool drawn_enough = planned_length() - prompt_length_ >= std::max(request_.max_tokens, 1);
  return drawn_enough || paused_ || drops_draw_ ? 0 : planned_length() - position_;
}

// A span has one set of biases, so it must be certain on which side of `min_tokens` each draws.
int Sequence::draws_with_same_biases() const {
  const int planned = planned_length() - prompt_length_;
  return planned >= request_.min_tokens ? draws_left() : request_.min_tokens - 1 - planned;
}

bool Sequence::stops_at(TokenId token) const {
  return std::ranges::binary_search(request_.stop_tokens, token);
}

int Sequence::first_output() const {
  return scored_until_ < prompt_length_ ? scored_until_ : planned_length() - 1;
}

void Sequence::start(RowId row, int cached, Step& step) {
  QUIRE_CHECK(!row_ && !in_flight());
  row_ = row;
  position_ = cached;
  if (!cached_tokens_) cached_tokens_ = cached;
  step.setups.push_back({row, append(step.tokens, tokens_), prompt_length_, request_.sampling,
                         request_.second_segment});
}

Range Sequence::add_biases(Step& step) const {
  const bool early = planned_length() - prompt_length_ < request_.min_tokens;
  return append(step.biases, early ? early_biases_ : request_.biases);
}

const Span& Sequence::plan(int length, const Lookahead& ahead, StateBanks state, Step& step) {
  QUIRE_CHECK(length > 0 && length <= remaining());
  const bool draws = position_ + length == planned_length() && request_.vectors == Vectors::none;
  const int end = position_ + length + ahead.drafts;
  step.spans.push_back({.row = *row_,
                        .position = position_,
                        .length = end - position_,
                        .outputs = std::max(0, end - first_output()),
                        .draws = draws,
                        .biases = draws ? add_biases(step) : Range{},
                        .mask = draws && constrained_ ? step.masks : Span::kNoMask,
                        .state = state,
                        .adapter = adapter_slot,
                        .ahead = ahead});
  const Span& span = step.spans.back();
  if (constrained_) step.masks += span.draw_count();
  position_ = end;
  scored_until_ = std::max(scored_until_, end);
  draws_in_flight_ += span.draw_count();
  drafts_in_flight_ += ahead.drafts;
  ++spans_in_flight_;
  return span;
}

std::optional<Update> Sequence::commit(const Span& span, const StepResult& result, int first,
                                       int count, int accepted) {
  --spans_in_flight_;
  if (ended_) return std::nullopt;
  const int rejected = span.ahead.drafts - accepted;
  computed_ = (span.ahead.follows ? computed_ : span.position) + span.length - rejected;
  if (request_.vectors != Vectors::none) {
    const size_t width = result.vectors.size() / std::max(count, 1);
    return accept(span, std::span(result.vectors).subspan(first * width, span.outputs * width));
  }
  QUIRE_CHECK(std::ssize(result.outputs) == count);
  const auto outputs = Range{first, span.outputs}.of(result.outputs);
  for (const Output& output : outputs.first(span.outputs - span.draw_count())) {
    prompt_scores_.push_back(scored(output, result));
  }
  if (!span.draws) return std::nullopt;
  if (std::exchange(drops_draw_, false)) {
    computed_ = position_;
    return std::nullopt;
  }
  position_ -= rejected;
  draws_in_flight_ -= span.draw_count();
  drafts_in_flight_ -= span.ahead.drafts;
  return accept(outputs.last(span.draw_count()).first(accepted + 1), result);
}

Update Sequence::accept(std::span<const Output> drawn, const StepResult& result) {
  Update update{.id = id(),
                .prompt_scores = std::exchange(prompt_scores_, {}),
                .cached_tokens = *cached_tokens_};
  for (const Output& one : request_.max_tokens > 0 ? drawn : drawn.first(0)) {
    tokens_.push_back(one.token);
    update.tokens.push_back(scored(one, result));
    if (!stops_at(one.token)) continue;
    update.finish = Finish::stop_token;
    break;
  }
  if (!update.finish && std::ssize(output()) == request_.max_tokens) update.finish = Finish::length;
  ended_ = update.finish.has_value();
  return update;
}

std::optional<Update> Sequence::accept(const Span& span, std::span<const float> vectors) {
  vectors_.insert(vectors_.end(), vectors.begin(), vectors.end());
  ended_ = span.position + span.length == prompt_length_;
  if (!ended_) return std::nullopt;
  return Update{.id = id(),
                .cached_tokens = *cached_tokens_,
                .finish = Finish::length,
                .vectors = std::move(vectors_)};
}

void Sequence::postpone() {
  QUIRE_CHECK(spans_in_flight_ == 1 && draws_in_flight_ > 0);
  position_ -= std::exchange(draws_in_flight_, 0);
  drafts_in_flight_ = 0;
  guesses = {.odds = guesses.odds};
  cache.bank = 1 - cache.bank;  // A masked span leaves the state before it as it was.
  drops_draw_ = true;
  paused_ = true;
}

Update Sequence::abort() {
  ended_ = true;
  return {.id = id(), .cached_tokens = cached_tokens_.value_or(0), .finish = Finish::aborted};
}

}  // namespace quire::engine
