#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/request.h"
#include "serving/output.h"

namespace quire::serving {

struct EndedChoice {
  Ending::Reason reason;
  int prompt_tokens;
  int output_tokens;
  int max_tokens;
  std::optional<Timings> timings;  // Unset if it ended before any output.
};

struct EndedRequest {
  int choices;  // For each prompt.
  int longest_output;
};

// What the service did since it last told, for metrics and logs.
struct Activity {
  int replica = 0;  // All the rest is of this one.
  engine::Statistics statistics;
  int step_tokens = 0;
  int64_t prompt_tokens = 0;
  int64_t output_tokens = 0;
  std::vector<double> first_token_seconds;  // From arrival.
  std::vector<double> inter_token_seconds;
  std::vector<EndedChoice> ended_choices;
  std::vector<EndedRequest> ended_requests;
  std::optional<std::string> failure;  // Of the engine. Nothing follows.
};

}  // namespace quire::serving
