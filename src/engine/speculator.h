#pragma once

#include <span>
#include <vector>

#include "engine/cache_manager.h"
#include "engine/step_costs.h"

namespace quire::engine {

// The scheduler's part in speculation: decides each span's Lookahead, and learns from what comes of
// it. Drafts take only the tokens and pages that are left over, so they hold up no decoding row.
class Speculator {
 public:
  Speculator(const SchedulerConfig& config, CacheManager& cache);

  void admit(Sequence& sequence) const { sequence.guesses = {.odds = usual_odds_}; }

  // Before a step's spans, with the sequences that will decode and the pages that none needs.
  // `is_busy` says that prompts are under way or waiting.
  void begin(std::span<Sequence* const> decoding, int spare_pages, bool is_busy);

  // For a sequence's next span, of `length` before any drafts.
  Lookahead choose(Sequence& sequence, int length);

  // After a step's spans.
  void finish(Step& step);

  // Of the oldest step in flight. `seconds` is 0 if its time is not known.
  void observe(std::span<const Span> spans, double seconds);

  // Once the sequence has taken the span's tokens.
  void commit(Sequence& sequence, const Span& span, const Round& round,
              std::span<const TokenId> proposal, Update& update);

  // A sequence has ended.
  void remember(const Sequence& sequence);

  const DraftCounts& counts() const { return counts_; }

 private:
  using Proposer = SpeculationConfig::Proposer;

  Lookahead wish(Sequence& sequence, int length) const;
  void add_reads(Sequence& sequence, int length, Lookahead& ahead) const;
  void learn(Sequence& sequence, const Span& span, std::span<const ScoredToken> drawn);

  SpeculationConfig config_;
  StepLimits limits_;
  bool plans_blind_;  // A span is planned before its proposal is known.
  CacheManager& cache_;
  StepCosts costs_;
  Odds usual_odds_;
  DraftCounts counts_;
  std::vector<TokenId> answers_;

  // Of the step being planned.
  Pace pace_;
  bool is_plain_ = false;
  int spare_drafts_ = 0;
  int spare_pages_ = 0;
  int spare_reads_ = 0;
};

}  // namespace quire::engine
