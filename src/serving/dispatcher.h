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
#include "serving/choice_decoder.h"
#include "serving/service.h"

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
  };

  Service::Sink sink;
  Clock::time_point arrival;
  int choices_per_prompt;
  std::vector<Choice> choices;

  // Set by the dispatcher.
  engine::Engine* engine = nullptr;
  RequestId first_id{};
  size_t ended = 0;

  RequestId id_of(size_t choice) const { return RequestId{raw(first_id) + choice}; }
};

// Runs an engine, and hands its updates to the jobs that they belong to. That happens on a thread
// of its own, so that text never delays a step.
class Dispatcher {
 public:
  Dispatcher(std::unique_ptr<Executable> executable, const engine::SchedulerConfig& config,
             QueueBounds bounds);
  ~Dispatcher();

  void observe(Service::Observer observer) { observer_ = std::move(observer); }

  // `sequences` has one entry for each of the job's choices. Throws Unavailable.
  void submit(const std::shared_ptr<Job>& job, std::vector<engine::Request> sequences,
              bool bounded);

  std::optional<std::string> failure() const;

  engine::Engine& engine() { return engine_; }

 private:
  struct Inbox {
    std::vector<std::shared_ptr<Job>> jobs;
    std::vector<engine::Report> reports;
  };

  // What one report comes to.
  struct Round {
    Clock::time_point time;
    Activity activity;
    int64_t places_freed = 0;
    int64_t prompt_tokens_done = 0;
    std::vector<std::pair<std::shared_ptr<Job>, Output>> outputs;
  };

  void receive(engine::Report report);
  std::optional<Inbox> take_inbox();
  void run();
  void dispatch(engine::Report report);
  void advance(engine::Update update, Round& round);
  static void count_output(Job& job, const Output& output, Round& round);
  static void count_ending(Job& job, const Output& output, Round& round);

  QueueBounds bounds_;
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

  engine::Engine engine_;
  std::thread thread_;
};

}  // namespace quire::serving
