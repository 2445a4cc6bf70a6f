#include "engine/scheduler.h"

#include <algorithm>

#include "base/error.h"
#include "engine/pipeline_filler.h"

namespace quire::engine {

Scheduler::Scheduler(const SchedulerConfig& config)
    : config_(config),
      cache_(config),
      speculator_(config, cache_),
      media_(config),
      adapters_(config.adapter_slots) {
  const StepLimits& limits = config.limits;
  // Any one request can run alone, so none waits for ever.
  QUIRE_CHECK(config.pages >= pages_for_request(config.layout, limits));
  QUIRE_CHECK(config.chunked_prefill || limits.tokens >= limits.context);
  // Every row can decode in every step.
  QUIRE_CHECK(limits.rows > 0 && limits.tokens >= limits.rows && limits.outputs >= limits.rows);
  QUIRE_CHECK(config.stages == 1 || config.speculation.drafts == 0);
  for (int row = limits.rows - 1; row >= 0; --row) free_rows_.push_back(RowId{row});
}

void Scheduler::add(Request request) {
  QUIRE_CHECK(!request.prompt.empty() && request.max_tokens >= 0);
  QUIRE_CHECK(std::ssize(request.prompt) + request.max_tokens <= config_.limits.context);
  QUIRE_CHECK(!request.adapter || config_.adapter_slots > 0);
  const Sequence::Rank rank{config_.policy == Policy::priority ? request.priority : 0, arrivals_++};
  const RequestId id = request.id;
  if (request.puller == id) unanswered_.insert(id);
  const auto [entry, is_new] = sequences_.emplace(id, Sequence(std::move(request), rank));
  QUIRE_CHECK(is_new);
  waiting_.emplace(rank, &entry->second);
}

Sequence* Scheduler::find_open(RequestId id) {
  const auto found = sequences_.find(id);
  return found == sequences_.end() || found->second.has_ended() ? nullptr : &found->second;
}

std::optional<Update> Scheduler::abort(RequestId id) {
  Sequence* sequence = find_open(id);
  if (sequence == nullptr) return std::nullopt;
  Update last = sequence->abort();
  speculator_.remember(*sequence);
  retire(*sequence);
  return last;
}

std::vector<Update> Scheduler::abort_all() {
  std::vector<Update> updates;
  for (const auto* queue : {&running_, &waiting_}) {
    while (!queue->empty()) updates.push_back(*abort(queue->begin()->second->id()));
  }
  return updates;
}

std::vector<Scheduler::Masked> Scheduler::masked_requests() const {
  std::vector<Masked> requests;
  const InFlight& step = in_flight_.back();
  for (size_t i = 0; i < step.spans.size(); ++i) {
    if (step.spans[i].mask != Span::kNoMask)
      requests.push_back({step.owners[i]->id(), step.spans[i].draw_count()});
  }
  return requests;
}

void Scheduler::postpone(RequestId id) {
  if (Sequence* sequence = find_open(id)) sequence->postpone();
}

void Scheduler::resume(RequestId id) {
  if (Sequence* sequence = find_open(id)) sequence->resume();
}

void Scheduler::end_pull(RequestId id, bool succeeded) {
  unanswered_.erase(id);
  if (Sequence* sequence = find_open(id)) {
    sequence->forget_remote_tokens();
    if (!succeeded) sequence->cache.fetched = 0;
  }
  mover().end_pull(id, succeeded);
}

bool Scheduler::reset_prefix_cache() {
  if (!cache_.reset()) return false;
  media_.forget();
  return true;
}

std::optional<Step> Scheduler::plan() {
  if (steps_in_flight() == config_.steps_in_flight) return std::nullopt;
  const std::optional<int> spare_pages = make_room();
  if (!spare_pages) return std::nullopt;

  Plan plan{.tokens_left = config_.limits.tokens, .outputs_left = config_.limits.outputs};
  std::vector<Sequence*> decoding;
  std::vector<Sequence*> prefilling;
  media_.begin();
  for (const auto& [rank, sequence] : running_) {
    media_.tidy(*sequence);
    if (sequence->remaining() > 0)
      (sequence->remaining() == 1 ? decoding : prefilling).push_back(sequence);
  }
  speculator_.begin(decoding, *spare_pages, !prefilling.empty() || !waiting_.empty());
  const int most_decoding = most_decoding_in_step(config_, static_cast<int>(decoding.size()));
  for (Sequence* sequence : decoding) {
    if (std::ssize(plan.owners) < most_decoding) add_span(*sequence, plan);
  }
  if (config_.stages > 1)
    plan.tokens_left =
        std::min(plan.tokens_left, most_prompt_tokens_in_step(config_, prompt_tokens_ahead()));
  for (Sequence* sequence : prefilling) add_span(*sequence, plan);
  admit_waiting(plan);
  mover().save_ahead();

  if (plan.owners.empty()) return std::nullopt;
  speculator_.finish(plan.step);
  in_flight_.push_back({plan.step.spans, std::move(plan.owners)});
  return std::move(plan.step);
}

// Preempts until every running sequence can grow. A preempted sequence's pages are free only once
// no step uses them, so the steps in flight must end first, and often that frees enough by itself.
// Returns the pages to spare.
std::optional<int> Scheduler::make_room() {
  for (const auto& [rank, sequence] : running_) cache_.tidy(*sequence);
  int needed = 0;
  for (const auto& [rank, sequence] : running_) needed += cache_.shortfall(*sequence, {});
  while (needed > cache_.available()) {
    if (!in_flight_.empty() || mover().is_restoring()) return std::nullopt;
    Sequence& victim = *running_.rbegin()->second;
    needed -= cache_.shortfall(victim, {});
    vacate(victim);
    waiting_.insert(running_.extract(victim.rank()));
    ++counters_.preemptions;
  }
  return cache_.available() - needed;
}

// Those in flight and those still to run, as far as they matter.
int64_t Scheduler::prompt_tokens_ahead() const {
  int64_t tokens = 0;
  const auto count = [&](int length) { tokens += length > 1 ? length : 0; };
  for (const InFlight& step : in_flight_) {
    for (const Span& span : step.spans) count(span.length);
  }
  for (const auto& [rank, sequence] : running_) count(sequence->remaining());
  for (const auto& [rank, sequence] : waiting_) {
    if (tokens > int64_t{config_.stages} * config_.limits.tokens) break;
    tokens += std::ssize(sequence->tokens());
  }
  return tokens;
}

// In a pipeline a token is drawn far from where it is needed next, so it travels by the host. A
// mask is supplied as its step is launched, when only that step can still be undone.
bool Scheduler::must_wait(const Sequence& sequence, int length) const {
  const bool is_masked = sequence.constrained() && length == sequence.remaining();
  return config_.stages > 1 && (sequence.is_drawing() || (is_masked && sequence.in_flight()));
}

void Scheduler::count_start(const Sequence& sequence, int cached) {
  started_.push_back(sequence.id());
  if (!config_.prefix_caching) return;
  const int fetched = std::min(sequence.cache.fetched, cached);
  counters_.prefix_queries += sequence.tokens().size();
  counters_.prefix_hits += cached - fetched;
  if (config_.host_pages > 0 || fetched > 0)
    counters_.external_queries += sequence.tokens().size() - (cached - fetched);
  counters_.external_hits += fetched;
}

// Nothing if it must wait. `stalled` is the first in the queue that found no slot. Later requests
// pass it, which keeps batches full, but once as many have as are running, one slot is left to
// drain.
std::optional<int> Scheduler::find_slot(Sequence& sequence, Sequence*& stalled) const {
  if (!sequence.adapter()) return Span::kNoAdapter;
  const std::optional<int> slot = adapters_.find(*sequence.adapter());
  if (!slot && stalled == nullptr) stalled = &sequence;
  const bool drains = stalled != nullptr && stalled->times_passed >= std::ssize(running_);
  return drains && slot == adapters_.least_held() ? std::nullopt : slot;
}

void Scheduler::admit_waiting(Plan& plan) {
  Sequence* stalled = nullptr;
  size_t fetching = 0;  // Each of these will soon want a row.
  auto next = waiting_.begin();
  while (next != waiting_.end() && free_rows_.size() > fetching && plan.tokens_left > 0 &&
         plan.outputs_left > 0) {
    Sequence& sequence = *next++->second;
    if (sequence.puller() && unanswered_.contains(*sequence.puller())) continue;
    if (cache_.awaits_snapshot(sequence) || !media_.may_serve(sequence)) continue;
    const std::optional<int> slot = find_slot(sequence, stalled);
    if (!slot) continue;
    const auto others = static_cast<int>(running_.size() + fetching);
    const CacheManager::Fetching prefix = cache_.fetch(sequence, others);
    if (prefix == CacheManager::Fetching::no_room) return;
    if (prefix == CacheManager::Fetching::under_way) {
      ++fetching;
      continue;
    }
    if (!config_.chunked_prefill && std::ssize(sequence.tokens()) > plan.tokens_left) return;
    // With a page to spare for each running sequence, the newcomer is not preempted at once.
    const std::optional<int> cached = cache_.admit(sequence, others);
    if (cache_.awaits_snapshot(sequence)) continue;
    if (!cached) return;
    const int length = claim_length(sequence, *cached, plan);
    if (length == 0) {  // It waits for the encoder.
      const int fetched = sequence.cache.fetched;
      cache_.release(sequence);
      sequence.cache.fetched = fetched;
      continue;
    }

    if (!sequence.has_started()) count_start(sequence, *cached);
    if (sequence.adapter()) {
      sequence.adapter_slot = *slot;
      adapters_.hold(*slot, sequence.adapter());
      if (stalled != nullptr) ++stalled->times_passed;
    }
    sequence.start(free_rows_.back(), *cached, plan.step);
    free_rows_.pop_back();
    speculator_.admit(sequence);
    running_.insert(waiting_.extract(sequence.rank()));
    add_span(sequence, length, plan);
  }
}

// Of a span that starts at `position`. The sequence has tokens left to run. If a whole insert does
// not fit, the step takes nothing more, or those after the sequence could pass it for ever.
int Scheduler::claim_length(const Sequence& sequence, int position, Plan& plan) {
  const int most =
      std::min(sequence.planned_length(), sequence.first_output() + plan.outputs_left) - position;
  int length = std::min(most, plan.tokens_left);
  if (config_.max_chunk > 0) length = std::min(length, config_.max_chunk);
  if (length <= 0) return 0;
  if (sequence.media().empty()) return length;

  if (length < sequence.planned_length() - position) {
    const int room = config_.limits.tokens - count_tokens(plan.step.spans);
    length = sequence.media().keep_whole({position, length}, std::min(most, room));
    if (length == 0) {
      plan.tokens_left = 0;
      return 0;
    }
  }
  return media_.cut(sequence, {position, length});
}

void Scheduler::add_span(Sequence& sequence, Plan& plan) {
  if (const int length = claim_length(sequence, sequence.position(), plan); length > 0)
    add_span(sequence, length, plan);
}

void Scheduler::add_span(Sequence& sequence, int length, Plan& plan) {
  length = cache_.cut(sequence, length);
  if (must_wait(sequence, length)) return;
  if (const int last = sequence.position() + length - 1; config_.stages > 1)
    plan.step.relays.push_back({*sequence.row(), last, sequence.tokens()[last]});
  const Lookahead ahead = speculator_.choose(sequence, length);
  const Span& span =
      sequence.plan(length, ahead, cache_.prepare(sequence, ahead, plan.step), plan.step);
  media_.prepare(sequence, plan.step);
  plan.owners.push_back(&sequence);
  plan.tokens_left -= span.length;
  plan.outputs_left -= span.outputs;
  // Publishing now lets a burst of requests with one prefix compute it once, within this step.
  // The last token before a masked draw may have to be run again, so its page stays private.
  if (length > 1)
    cache_.publish(sequence, sequence.position() - (span.mask == Span::kNoMask ? 0 : 1));
}

std::vector<Update> Scheduler::commit(const StepResult& result, double seconds) {
  QUIRE_CHECK(!in_flight_.empty());
  const InFlight step = std::move(in_flight_.front());
  in_flight_.pop_front();
  speculator_.observe(step.spans, seconds);

  std::vector<Update> updates;
  updates.reserve(step.spans.size());
  int outputs = 0;
  for (const Span& span : step.spans) outputs += span.outputs;
  int first = 0;
  for (size_t i = 0; i < step.spans.size(); ++i) {
    const Span& span = step.spans[i];
    Sequence& sequence = *step.owners[i];
    const Round round = result.rounds.empty() ? Round{} : result.rounds[i];
    const bool was_open = !sequence.has_ended();
    std::optional<Update> update = sequence.commit(span, result, first, outputs, round.accepted);
    if (was_open) cache_.publish(sequence, sequence.computed());
    if (update) {
      if (sequence.take_lease()) update->leased_tokens = cache_.lease(sequence);
      speculator_.commit(sequence, span, round, round.proposal.of(result.proposals), *update);
      if (update->finish) speculator_.remember(sequence);
      updates.push_back(std::move(*update));
    }
    first += span.outputs;
    if (sequence.has_ended()) retire(sequence);
  }
  return updates;
}

void Scheduler::vacate(Sequence& sequence) {
  free_rows_.push_back(*sequence.row());
  cache_.release(sequence);
  media_.release(sequence);
  if (sequence.adapter()) adapters_.release(sequence.adapter_slot);
  sequence.stop();
}

// Called when a sequence ends, and again as each of its steps in flight is committed.
void Scheduler::retire(Sequence& sequence) {
  running_.erase(sequence.rank());
  waiting_.erase(sequence.rank());
  if (sequence.in_flight()) return;
  if (sequence.row()) vacate(sequence);
  sequences_.erase(sequence.id());
}

Statistics Scheduler::statistics() const {
  Statistics now = counters_;
  now.running = static_cast<int>(running_.size());
  now.waiting = static_cast<int>(waiting_.size());
  now.cache_usage = cache_.usage();
  now.feature_queries = media_.queries();
  now.feature_hits = media_.hits();
  now.drafts = speculator_.counts();
  if (config_.adapter_slots == 0) return now;
  for (const auto& [queue, names] :
       {std::pair(&running_, &now.running_adapters), {&waiting_, &now.waiting_adapters}}) {
    for (const auto& [rank, sequence] : *queue) {
      if (sequence->adapter()) names->insert(sequence->adapter()->name);
    }
  }
  return now;
}

}  // namespace quire::engine
