#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace quire::cli::bench {

// What became of one request. Times are in seconds, and a chunk is an event with a choice.
struct Outcome {
  double start = 0;          // On the monotonic clock, which other processes share.
  double queue_time = 0;     // From its arrival until it was sent.
  double ttft = 0;           // From then to the first chunk.
  double latency = 0;        // And to the last.
  std::vector<double> gaps;  // Between chunks.
  int64_t input_tokens = 0;
  int64_t output_tokens = 0;
  std::string text;
  std::string error;

  bool succeeded() const { return error.empty(); }
};

// A server's counts of speculation.
struct Drafts {
  int64_t rounds = 0;
  int64_t tokens = 0;
  int64_t accepted = 0;
  std::map<int64_t, int64_t> by_position;
};

struct Run {
  double duration = 0;
  std::vector<Outcome> outcomes;
  std::optional<Drafts> drafts;
};

}  // namespace quire::cli::bench
