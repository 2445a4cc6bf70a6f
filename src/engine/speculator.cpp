#include "engine/speculator.h"

#include <algorithm>
#include <utility>

namespace quire::engine {
namespace {

constexpr double kOwnWeight = 0.2;
constexpr double kUsualWeight = 0.02;
// A draft model does not catch up on more than this many tokens for each that is still to come.
constexpr int kMostBacklogPerToken = 64;
// It reads the token drawn last, and the draft before it.
constexpr int kUsualReads = 2;

}  // namespace

Speculator::Speculator(const SchedulerConfig& config, CacheManager& cache)
    : config_(config.speculation),
      limits_(config.limits),
      plans_blind_(config.steps_in_flight > 1),
      cache_(cache),
      costs_(config_.doubling_tokens),
      counts_{.accepted = std::vector<uint64_t>(config_.drafts)} {}

void Speculator::begin(std::span<Sequence* const> decoding, int spare_pages, bool is_busy) {
  if (config_.drafts == 0) return;
  const auto count = static_cast<int>(decoding.size());
  spare_drafts_ = limits_.doubtful() - count;
  spare_pages_ = spare_pages;
  spare_reads_ = limits_.tokens;
  for (const Sequence* sequence : decoding)
    spare_reads_ -= sequence->guesses.in_step ? kUsualReads : 0;
  pace_ = {.longest = config_.drafts};
  if (!config_.adapts) return;

  std::vector<Odds> odds(decoding.empty() ? 1 : 0, usual_odds_);
  for (const Sequence* sequence : decoding) odds.push_back(sequence->guesses.odds);
  StepCosts::Prices prices = costs_.prices(std::max(count, 1), is_busy);
  if (config_.proposer == Proposer::lookup) prices.pass = 0;
  pace_ = choose_pace(odds, prices, config_.drafts);
  is_plain_ = count > 0 && costs_.is_due_plain_step(count);
  if (pace_.longest == 0 && config_.proposer != Proposer::lookup) usual_odds_.recover();
}

// What the odds ask for, within the request's own limits.
Lookahead Speculator::wish(Sequence& sequence, int length) const {
  Guesses& own = sequence.guesses;
  Lookahead ahead{.follows = sequence.is_unsettled()};
  if (length < sequence.remaining()) return ahead;

  const int room = std::min(sequence.draws_left(), config_.context - sequence.position() - length);
  const int worthwhile = own.odds.drafts_above(pace_.threshold, config_.drafts);
  const bool is_lookup = config_.proposer == Proposer::lookup;
  own.wanted = std::min(worthwhile, pace_.longest);
  if (!is_plain_ && length == 1) {
    // A network's drafts are paid for by now.
    ahead.drafts = std::max(0, std::min({is_lookup ? own.wanted : worthwhile, own.offered, room - 1,
                                         sequence.draws_with_same_biases() - 1, spare_drafts_}));
  }
  // A lookup costs next to nothing, and shows how it would have fared even if it is not verified.
  const int proposes = is_lookup   ? (pace_.threshold < 1 ? config_.drafts : 0)
                       : is_plain_ ? std::min(own.wanted, 1)
                                   : own.wanted;
  ahead.proposes = std::clamp(room - ahead.drafts - 2, 0, proposes);
  return ahead;
}

// A draft model runs only while it is wanted. It then first catches up, as with a prompt. It does
// not start with the model's own prompt, which would delay the first token.
void Speculator::add_reads(Sequence& sequence, int length, Lookahead& ahead) const {
  const int end = sequence.position() + length + ahead.drafts + 1;
  if (sequence.guesses.in_step) {
    const int count = ahead.drafts > 0 ? kUsualReads : 1;
    ahead.reads = {end - count, count};
  } else if (length == 1 && !ahead.follows && spare_reads_ > 0) {
    ahead.reads = cache_.undrafted(sequence, end);
    if (ahead.reads.count > int64_t{kMostBacklogPerToken} * sequence.draws_left()) ahead.reads = {};
    if (ahead.reads.count > spare_reads_) {
      // No two sequences may fill one page that they share.
      const int cut = std::min(ahead.reads.first + spare_reads_, sequence.position());
      ahead.reads.count = std::max(0, cut - cut % limits_.page_size - ahead.reads.first);
    }
  }
  if (ahead.reads.first + ahead.reads.count < end) ahead.proposes = 0;
}

Lookahead Speculator::choose(Sequence& sequence, int length) {
  if (config_.drafts == 0) return {};
  Lookahead ahead = wish(sequence, length);
  if (config_.proposer == Proposer::model && ahead.proposes > 0) add_reads(sequence, length, ahead);

  const int needed = cache_.shortfall(sequence, {});
  const int pages = cache_.shortfall(sequence, ahead) - needed;
  if (pages > 0 && pages > std::min(spare_pages_, cache_.available() - needed)) {
    ahead = {.follows = ahead.follows};
  } else {
    spare_pages_ -= pages;
  }
  spare_drafts_ -= ahead.drafts;

  Guesses& own = sequence.guesses;
  if (ahead.reads.count > 0 && !own.in_step) {
    // Others of this pass may now count on the pages that it fills. A back end stores a span of one
    // token too late for that, so no sequence catches up after one that ends a page so.
    const bool stores_late = ahead.reads.count == 1 && ahead.proposes == 0;
    spare_reads_ = stores_late ? 0 : spare_reads_ - ahead.reads.count;
    cache_.note_drafted(sequence,
                        std::min(ahead.reads.first + ahead.reads.count, sequence.position()));
  }
  own.in_step = ahead.proposes > 0;
  own.offered = ahead.proposes;
  own.verifying = ahead.drafts;
  return ahead;
}

void Speculator::finish(Step& step) { step.answers = std::exchange(answers_, {}); }

void Speculator::observe(std::span<const Span> spans, double seconds) {
  if (config_.drafts == 0 || seconds <= 0) return;
  StepCosts::Work work{.rows = static_cast<int>(spans.size())};
  for (const Span& span : spans) {
    if (span.length > span.draw_count() || span.ahead.reads.count > kUsualReads) return;
    work.drafts += span.ahead.drafts;
    if (config_.proposer != Proposer::lookup)
      work.passes = std::max(work.passes, span.ahead.proposes);
  }
  costs_.observe(work, seconds);
}

// The token after the last draft that was verified tests one more.
void Speculator::learn(Sequence& sequence, const Span& span, std::span<const ScoredToken> drawn) {
  Guesses& own = sequence.guesses;
  const auto [wrong, unmatched] =
      std::ranges::mismatch(own.proposal, drawn, {}, {}, &ScoredToken::token);
  const auto right = static_cast<int>(wrong - own.proposal.begin());
  // Where drafts are planned blind, one that the proposer lacks costs as much as a wrong one.
  const int tried = plans_blind_ ? own.asked : static_cast<int>(own.proposal.size());
  const bool missed = right < tried && unmatched != drawn.end();
  own.odds.learn(right, missed, kOwnWeight);
  usual_odds_.learn(right, missed, kUsualWeight);
  if (own.asked == 0) own.odds.recover();
  own.asked = span.ahead.proposes;
}

void Speculator::commit(Sequence& sequence, const Span& span, const Round& round,
                        std::span<const TokenId> proposal, Update& update) {
  if (config_.drafts == 0) return;
  if (round.verified > 0) ++counts_.rounds;
  counts_.tokens += round.verified;
  for (int i = 0; i < round.accepted; ++i) ++counts_.accepted[i];
  learn(sequence, span, update.tokens);
  if (config_.proposer == Proposer::model && span.ahead.proposes > 0)
    cache_.note_drafted(sequence, static_cast<int>(sequence.tokens().size()));

  Guesses& own = sequence.guesses;
  own.proposal.assign(proposal.begin(), proposal.end());
  const auto count = static_cast<int>(proposal.size());
  // Under a constraint each draft needs a mask, so their number is settled now.
  if (!sequence.in_flight())
    own.offered = sequence.constrained() ? std::min(count, own.wanted) : count;
  const auto next =
      proposal.first(std::min(count, sequence.in_flight() ? own.verifying : own.offered));
  update.drafts.assign(next.begin(), std::ranges::find_if(next, [&](TokenId token) {
                         return sequence.stops_at(token);
                       }));
}

void Speculator::remember(const Sequence& sequence) {
  // A salt asks that not even timing shows one request's text to another.
  if (!config_.keeps_answers || !sequence.salt().empty() || sequence.output().size() < 2) return;
  answers_.insert(answers_.end(), sequence.output().begin(), sequence.output().end());
  answers_.push_back(kNoToken);
}

}  // namespace quire::engine
