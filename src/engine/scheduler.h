#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/adapter_slots.h"
#include "engine/cache_manager.h"
#include "engine/media_keeper.h"
#include "engine/request.h"
#include "engine/scheduler_config.h"
#include "engine/sequence.h"
#include "engine/speculator.h"
#include "program/step.h"

namespace quire::engine {

// Decides what each step runs. A pure state machine: it knows no device, clock or model.
//
// There are no phases. A sequence has some tokens left to run, one if it is decoding, and a step
// hands out a budget of tokens: to decoding sequences, then to prompts under way, then to the
// queue.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerConfig& config);

  void add(Request request);

  // The request's last update, unless it has ended already.
  std::optional<Update> abort(RequestId id);

  // The next step, or nothing if none can be planned until a step in flight is committed.
  std::optional<Step> plan();

  // Takes the result of the oldest step in flight, and the time that it took, if that is known.
  // The time changes only how many drafts later steps have.
  std::vector<Update> commit(const StepResult& result, double seconds = 0);

  // Whose masks the newest step in flight needs, in order.
  struct Masked {
    RequestId id;
    int masks;
  };
  std::vector<Masked> masked_requests() const;

  // For one of those whose mask is not ready, once every earlier step is committed: its draws are
  // dropped, and it sits steps out until it is resumed. Both pass over a request that has ended.
  void postpone(RequestId id);
  void resume(RequestId id);

  std::vector<Update> abort_all();

  // Copies of pages are decided here, and are to be begun before the step that was planned last.
  PageMover& mover() { return cache_.mover(); }
  std::vector<Pull> take_pulls() { return cache_.take_pulls(); }
  void allow_pull(RequestId id) { unanswered_.erase(id); }
  // The request goes on with what has arrived, whether or not its pull has begun.
  void end_pull(RequestId id, bool succeeded);

  // Fails while any request holds a page.
  bool reset_prefix_cache();

  // The requests that have left the queue for the first time since the last call.
  std::vector<RequestId> take_started() { return std::exchange(started_, {}); }

  // What the device must load before the step that was planned last.
  std::vector<AdapterSlots::Load> take_loads() { return adapters_.take_loads(); }
  // For another device, while no request runs.
  void forget_adapters() { adapters_.forget(); }

  bool idle() const { return sequences_.empty(); }
  int steps_in_flight() const { return static_cast<int>(in_flight_.size()); }
  Statistics statistics() const;

 private:
  // A step being planned.
  struct Plan {
    Step step;
    std::vector<Sequence*> owners;  // Of the spans.
    int tokens_left;
    int outputs_left;
  };

  struct InFlight {
    std::vector<Span> spans;
    std::vector<Sequence*> owners;
  };

  Sequence* find_open(RequestId id);
  std::optional<int> make_room();
  bool must_wait(const Sequence& sequence, int length) const;
  int64_t prompt_tokens_ahead() const;
  void count_start(const Sequence& sequence, int cached);
  void admit_waiting(Plan& plan);
  std::optional<int> find_slot(Sequence& sequence, Sequence*& stalled) const;
  int claim_length(const Sequence& sequence, int position, Plan& plan);
  void add_span(Sequence& sequence, Plan& plan);
  void add_span(Sequence& sequence, int length, Plan& plan);
  void vacate(Sequence& sequence);
  void retire(Sequence& sequence);

  SchedulerConfig config_;
  CacheManager cache_;
  Speculator speculator_;
  MediaKeeper media_;
  AdapterSlots adapters_;
  std::unordered_map<RequestId, Sequence> sequences_;  // Until their last step is committed.
  std::map<Sequence::Rank, Sequence*> waiting_;
  std::map<Sequence::Rank, Sequence*> running_;
  std::set<RequestId> unanswered_;  // By their peers.
  std::vector<RowId> free_rows_;
  std::deque<InFlight> in_flight_;
  std::vector<RequestId> started_;
  uint64_t arrivals_ = 0;
  Statistics counters_;
};

}  // namespace quire::engine
