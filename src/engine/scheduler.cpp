#include "engine/scheduler.h"

#include <algorithm>

#include "base/error.h"

namespace quire::engine {

Scheduler::Scheduler(const SchedulerConfig& config)
    : config_(config),
      cache_(config),
      speculator_(config, cache_),
      adapters_(config.adapter_slots) {
  const StepLimits& limits = config.limits;
  // Any one request can run alone, so none waits for ever.
  QUIRE_CHECK(config.pages >= pages_for_request(config.layout, limits));
  QUIRE_CHECK(config.chunked_prefill || limits.tokens >= limits.context);
  // Every row can decode in every step.
  QUIRE_CHECK(limits.rows > 0 && limits.tokens >= limits.rows && limits.outputs >= limits.rows);
  for (int row = limits.rows - 1; row >= 0; --row) free_rows_.push_back(RowId{row});
}

void Scheduler::add(Request request) {
  QUIRE_CHECK(!request.prompt.empty() && request.max_tokens >= 0);
  QUIRE_CHECK(std::ssize(request.prompt) + request.max_tokens <= config_.limits.context);
  QUIRE_CHECK(!request.adapter || config_.adapter_slots > 0);
  const Sequence::Rank rank{config_.policy == Policy::priority ? request.priority : 0, arrivals_++};
  const RequestId id = request.id;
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

std::optional<Step> Scheduler::plan() {
  if (steps_in_flight() == config_.steps_in_flight) return std::nullopt;
  const std::optional<int> spare_pages = make_room();
  if (!spare_pages) return std::nullopt;

  Plan plan{.tokens_left = config_.limits.tokens, .outputs_left = config_.limits.outputs};
  std::vector<Sequence*> decoding;
  std::vector<Sequence*> prefilling;
  for (const auto& [rank, sequence] : running_) {
    if (sequence->remaining() > 0)
      (sequence->remaining() == 1 ? decoding : prefilling).push_back(sequence);
  }
  speculator_.begin(decoding, *spare_pages, !prefilling.empty() || !waiting_.empty());
  for (Sequence* sequence : decoding) add_span(*sequence, plan);
  for (Sequence* sequence : prefilling) add_span(*sequence, plan);
  admit_waiting(plan);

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
    if (!in_flight_.empty()) return std::nullopt;
    Sequence& victim = *running_.rbegin()->second;
    needed -= cache_.shortfall(victim, {});
    vacate(victim);
    waiting_.insert(running_.extract(victim.rank()));
    ++counters_.preemptions;
  }
  return cache_.available() - needed;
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
  auto next = waiting_.begin();
  while (next != waiting_.end() && !free_rows_.empty() && plan.tokens_left > 0 &&
         plan.outputs_left > 0) {
    Sequence& sequence = *next++->second;
    if (cache_.awaits_snapshot(sequence)) continue;
    const std::optional<int> slot = find_slot(sequence, stalled);
    if (!slot) continue;
    if (!config_.chunked_prefill && std::ssize(sequence.tokens()) > plan.tokens_left) return;
    // With a page to spare for each running sequence, the newcomer is not preempted at once.
    const std::optional<int> cached = cache_.admit(sequence, static_cast<int>(running_.size()));
    if (cache_.awaits_snapshot(sequence)) continue;
    if (!cached) return;

    if (!sequence.has_started()) {
      started_.push_back(sequence.id());
      if (config_.prefix_caching) counters_.prefix_queries += sequence.tokens().size();
      counters_.prefix_hits += *cached;
    }
    if (sequence.adapter()) {
      sequence.adapter_slot = *slot;
      adapters_.hold(*slot, sequence.adapter());
      if (stalled != nullptr) ++stalled->times_passed;
    }
    sequence.start(free_rows_.back(), *cached, plan.step);
    free_rows_.pop_back();
    speculator_.admit(sequence);
    running_.insert(waiting_.extract(sequence.rank()));
    add_span(sequence, plan);
  }
}

void Scheduler::add_span(Sequence& sequence, Plan& plan) {
  const int until_outputs_run_out =
      sequence.first_output() + plan.outputs_left - sequence.position();
  int length = std::min({sequence.remaining(), plan.tokens_left, until_outputs_run_out});
  if (config_.max_chunk > 0) length = std::min(length, config_.max_chunk);
  if (length == 0) return;

  length = cache_.cut(sequence, length);
  const Lookahead ahead = speculator_.choose(sequence, length);
  const Span& span =
      sequence.plan(length, ahead, cache_.prepare(sequence, ahead, plan.step), plan.step);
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
    if (std::optional<Update> update =
            sequence.commit(span, result, first, outputs, round.accepted)) {
      speculator_.commit(sequence, span, round, round.proposal.of(result.proposals), *update);
      if (update->finish) speculator_.remember(sequence);
      updates.push_back(std::move(*update));
    }
    if (was_open) cache_.publish(sequence, sequence.computed());
    first += span.outputs;
    if (sequence.has_ended()) retire(sequence);
  }
  return updates;
}

void Scheduler::vacate(Sequence& sequence) {
  free_rows_.push_back(*sequence.row());
  cache_.release(sequence);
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
