#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/sha256.h"
#include "engine/guesses.h"
#include "engine/holdings.h"
#include "engine/request.h"
#include "program/step.h"

namespace quire::engine {

// A request's progress. Planning runs ahead of results, so it tracks both the tokens that the
// host has seen and those that steps in flight are still drawing.
class Sequence {
 public:
  // Requests run in this order, and are preempted in the reverse.
  struct Rank {
    int64_t priority;
    uint64_t arrival;

    auto operator<=>(const Rank&) const = default;
  };

  Sequence(Request request, Rank rank);

  RequestId id() const { return request_.id; }
  Rank rank() const { return rank_; }
  const std::string& salt() const { return request_.cache_salt; }
  const std::shared_ptr<const Adapter>& adapter() const { return request_.adapter; }
  const Media& media() const { return request_.media; }
  bool constrained() const { return constrained_; }
  std::span<const TokenId> tokens() const { return tokens_; }
  std::span<const TokenId> output() const { return tokens().subspan(prompt_length_); }
  bool stops_at(TokenId token) const;
  std::optional<RowId> row() const { return row_; }
  bool has_started() const { return cached_tokens_.has_value(); }
  bool has_ended() const { return ended_; }
  int prompt_length() const { return prompt_length_; }
  bool is_drawing() const { return draws_in_flight_ > 0; }
  bool in_flight() const { return spans_in_flight_ > 0; }

  // Where its next span starts, and how long that could be. 0 once its last draw is planned.
  int position() const { return position_; }
  int remaining() const;
  int planned_length() const { return static_cast<int>(tokens_.size()) + draws_in_flight_; }

  // The position takes the drafts in flight for accepted. This one takes them for rejected.
  int settled_position() const { return position_ - drafts_in_flight_; }
  bool is_unsettled() const { return drafts_in_flight_ > 0; }
  // How many positions its committed spans have left in the cache for good.
  int computed() const { return computed_; }

  // How many more draws may be planned, and how many of them can share a span.
  int draws_left() const { return request_.max_tokens - (planned_length() - prompt_length_); }
  int draws_with_same_biases() const;

  // The first position whose logits are still needed. Only tokens before it can come from cache.
  int first_output() const;

  // Takes a row, with `cached` tokens in its pages already.
  void start(RowId row, int cached, Step& step);
  // Gives the row up. The sequence may start again later.
  void stop() {
    row_.reset();
    resume();
  }

  // Adds the next span to the step: `length` tokens, and then any drafts.
  const Span& plan(int length, const Lookahead& ahead, StateBanks state, Step& step);

  // Takes the oldest span in flight, which has these of the result's `count` outputs.
  std::optional<Update> commit(const Span& span, const StepResult& result, int first, int count,
                               int accepted);

  // The draws in flight have no masks to go by. They are dropped, and the first is planned again
  // after resume().
  void postpone();
  void resume() { paused_ = false; }

  Update abort();

  // What it has yet to do with a peer.
  bool take_lease() { return std::exchange(request_.leases, false); }
  std::optional<RequestId> puller() const { return request_.puller; }
  int remote_tokens() const { return request_.remote_tokens; }
  void forget_remote_tokens() { request_.remote_tokens = 0; }

  // These are kept by the CacheManager.
  Holdings cache;
  std::vector<Digest> chain;         // The salt's digest, then one for each full page.
  std::vector<Digest> public_chain;  // For BlockEvents: one for each full page.

  Guesses guesses;                                           // Kept by the Speculator.
  std::vector<std::shared_ptr<const MediaItem>> held_items;  // Kept by the MediaKeeper.

  // Both are kept by the Scheduler.
  int adapter_slot = Span::kNoAdapter;
  int times_passed = 0;  // While it waited for a slot, by requests that kept one busy.

 private:
  Range add_biases(Step& step) const;
  Update accept(std::span<const Output> drawn, const StepResult& result);
  std::optional<Update> accept(const Span& span, std::span<const float> vectors);

  Request request_;  // Less its prompt, which has moved to tokens_.
  Rank rank_;
  bool constrained_;
  std::vector<TokenId> tokens_;
  int prompt_length_;
  std::vector<TokenBias> early_biases_;  // Those of the request, with the stop tokens banned.

  std::optional<RowId> row_;
  int position_ = 0;
  int spans_in_flight_ = 0;
  int draws_in_flight_ = 0;
  int drafts_in_flight_ = 0;
  int computed_ = 0;
  int scored_until_ =
      0;  // Prompt positions before this are scored, or will be by a step in flight.
  std::vector<ScoredToken> prompt_scores_;
  std::vector<float> vectors_;
  std::optional<int> cached_tokens_;  // When it first started.
  bool drops_draw_ = false;
  bool paused_ = false;
  bool ended_ = false;
};

}  // namespace quire::engine
