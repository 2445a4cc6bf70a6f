#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "cli/bench/workload.h"
#include "engine/engine.h"
#include "serving/model_loader.h"

namespace quire::cli::bench {

// Times are in seconds.
struct Measurement {
  double elapsed = 0;
  int64_t prompt_tokens = 0;
  int64_t output_tokens = 0;
  std::vector<double> to_first_token;  // One for each sequence.
  std::vector<double> between_tokens;  // Of all sequences.
};

// Runs jobs on an engine, with no server or tokenizer in the way.
class Runner {
 public:
  struct Options {
    int sequences = 1;  // For each job.
    float temperature = 1;
  };

  // Takes the model's executable.
  Runner(serving::LoadedModel& model, Options options, uint64_t seed);

  // Throws an Error unless a request of this many tokens, with its output, fits the context.
  void check_fits(int64_t tokens) const;

  // Submits all the jobs at once, and waits for them.
  Measurement run(std::span<const Job> jobs);

 private:
  using Clock = std::chrono::steady_clock;

  std::vector<engine::Request> make_requests(std::span<const Job> jobs);
  void record(const engine::Report& report);

  Options options_;
  uint64_t seed_;
  int context_;
  int vocab_size_;
  uint64_t next_id_ = 0;

  std::mutex mutex_;
  std::condition_variable ended_;
  Clock::time_point start_;
  std::unordered_map<RequestId, Clock::time_point> last_token_;
  Measurement measurement_;
  size_t unfinished_ = 0;
  std::optional<std::string> failure_;

  engine::Engine engine_;  // Last, since its thread uses the rest.
};

}  // namespace quire::cli::bench
