#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/request.h"
#include "serving/lease.h"

namespace quire::serving {

using engine::ScoredToken;

struct Ending {
  enum class Reason {
    stop,
    length,
    tool_calls,
    aborted,
    stuck,   // No token could meet the request's constraints.
    failed,  // The engine did, or a transfer of pages.
  };

  Reason reason;
  // The stop token or stop string that was met, unless it is the model's main EOS token.
  std::variant<std::monostate, TokenId, std::string> stop;
  std::string fault;  // Why it is stuck, or has failed.

  bool operator==(const Ending&) const = default;
};

std::string_view name_of(Ending::Reason reason);

// In seconds.
struct Timings {
  double queued = 0;
  double prefill = 0;  // From leaving the queue to the first output.
  double decode = 0;   // From the first output to the last.
  double total = 0;    // From arrival.
};

// A stretch of one tool call. Calls come one after another, numbered from 0.
struct ToolCall {
  int index = 0;
  std::string id;    // In the call's first stretch, and in no other.
  std::string name;  // Likewise.
  std::string
      arguments;  // Joined, they are the text of a JSON object, unless the output was cut off.

  bool operator==(const ToolCall&) const = default;
};

// A stretch of one choice's result. Its stretches, appended in order, are the whole result.
struct Output {
  int choice = 0;    // The prompt's index times Request::choices, plus the choice's own.
  std::string text;  // Valid UTF-8. It may lag behind the tokens.
  // If the request is parsed, these two are taken out of the text. Within a stretch, reasoning
  // comes first and calls last.
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  int reasoning_tokens = 0;  // How many of the tokens were reasoning.
  std::vector<ScoredToken> tokens;
  // If logprobs were asked for: where each token starts in the whole text, in characters.
  std::vector<int> offsets;
  std::vector<ScoredToken> prompt_scores;  // From the prompt's second token on, in the first.
  std::vector<float> vectors;              // Of a model that pools, one after another.
  int cached_tokens = 0;                   // Of the prompt.
  std::optional<Ending> ending;            // Set in the choice's last, and in no other.
  std::optional<Timings> timings;          // With the ending, unless that came before any output.
  bool last = false;                       // Of the request: every choice has now ended.
  std::optional<Lease> lease;              // In the first of a request that leases.

  void append(Output next);
};

}  // namespace quire::serving
