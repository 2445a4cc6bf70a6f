#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/engine.h"
#include "serving/balancer.h"
#include "serving/choice_decoder.h"
#include "serving/event_stream.h"
#include "serving/service.h"
#include "serving/transfer/transfers.h"

namespace quire::serving {

// A request in flight. It lives until its last choice has ended.
struct Job {
  struct Choice {
    ChoiceDecoder decoder;
    int prompt_tokens;
    int max_tokens;
    Clock::time_point started;
    std::optional<Clock::time_point> first_output;
    Clock::time_point last_output;

    // Set by the dispatcher.
    Balancer::Choice place{};
    engine::Engine* engine = nullptr;
  };

  Service::Sink sink;
  Clock::time_point arrival;
  int choices_per_prompt;
  std::vector<Choice> choices;
  std::optional<int> replica;   // As in Request.
  std::optional<Lease> leased;  // Likewise. The first sequence says whether it leases.

  // Set by the dispatcher.
  std::optional<transfer::Prefix> prefix;  // Of the first sequence, if it leases or pulls.
  RequestId first_id{};
  size_t ended = 0;

  RequestId id_of(size_t choice) const { return RequestId{raw(first_id) + choice}; }
};

// Runs an engine for each replica, and hands their updates to the jobs that they belong to. That
// happens on a thread of its own, so that text never delays a step. If one engine fails, all do.
class Dispatcher {
 public:
  // Takes the model's replicas.
  Dispatcher(LoadedModel& model, const Options& options);
  ~Dispatcher();

  void observe(Service::Observer observer) { observer_ = std::move(observer); }

  // `sequences` has one entry for each of the job's choices. Throws Unavailable, or a RequestError.
  void submit(const std::shared_ptr<Job>& job, std::vector<engine::Request> sequences,
              bool bounded);

  std::optional<std::string> failure() const;

  // As the Service's, for all replicas.
  bool reset_prefix_cache();
  void sleep();
  void wake(const Reloader& reloader);

 private:
  struct Inbox {
    std::vector<std::shared_ptr<Job>> jobs;
    std::vector<std::pair<int, engine::Report>> reports;  // With their replicas.
  };

  // What one report comes to.
  struct Round {
    Clock::time_point time;
    Activity activity;
    int64_t places_freed = 0;
    int64_t prompt_tokens_done = 0;
    std::vector<Balancer::Choice> prompts_ended;
    std::vector<Balancer::Choice> sequences_ended;
    std::vector<std::pair<std::shared_ptr<Job>, Output>> outputs;
  };

  std::optional<transfer::Puller::Source> prepare_transfer(Job& job, engine::Request& first) const;
  void receive(int replica, engine::Report report);
  std::optional<Inbox> take_inbox();
  void run();
  void dispatch(int replica, engine::Report report);
  void fail_all(const std::string& reason);
  void conclude(Round& round);
  void advance(engine::Update update, Round& round);
  static void count_output(Job& job, const Output& output, Round& round);
  static void count_ending(Job& job, const Output& output, Round& round);

  QueueBounds bounds_;
  bool hides_prefixes_;  // Pages are handed over by the prefix cache, which the user wants off.
  Service::Observer observer_;
  std::unordered_map<RequestId, std::shared_ptr<Job>> open_;  // The thread's own.

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  Inbox inbox_;
  uint64_t next_id_ = 0;
  int64_t places_taken_ = 0;
  int64_t queued_prompt_tokens_ = 0;
  std::optional<std::string> failure_;
  bool stopping_ = false;
  Balancer balancer_;

  std::optional<EventStream> events_;
  std::vector<std::unique_ptr<Backend>> backends_;
  std::vector<std::unique_ptr<engine::Engine>> engines_;
  std::optional<transfer::Transfers> transfers_;
  std::thread thread_;
};

}  // namespace quire::serving
