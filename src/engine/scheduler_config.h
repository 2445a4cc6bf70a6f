#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "program/backend.h"

namespace quire::engine {

enum class Policy { first_come, priority };

struct SpeculationConfig {
  enum class Proposer { lookup, model, head };

  int drafts = 0;  // The most in a span. 0 is no speculation.
  Proposer proposer = Proposer::lookup;
  bool adapts = true;  // If not, every span has all the drafts that there is room for.
  bool keeps_answers = false;
  int context = std::numeric_limits<int>::max();  // No draft goes beyond it.
  int doubling_tokens = 16;                       // As in DeviceInfo.
};

struct SchedulerConfig {
  StepLimits limits;
  int pages;  // At least enough for one request of `limits.context` tokens.
  int steps_in_flight = kMaxStepsInFlight;
  Policy policy = Policy::first_come;
  bool prefix_caching = true;
  // If off, a prompt waits for a step with room for all of it, and `limits.tokens` covers the
  // context.
  bool chunked_prefill = true;
  int max_chunk = 0;   // The most tokens of one request in a step. 0 sets no limit.
  int vocab_size = 0;  // Sizes the masks of constraints.
  CacheLayout layout;
  int adapter_slots = 0;
  SpeculationConfig speculation{};
  int stages = 1;      // Of a pipeline, which has a step in flight for each and does not speculate.
  int host_pages = 0;  // For what is evicted.
  std::optional<std::string> block_seed;  // If set, BlockEvents are reported, with this root.
  MediaLimits media{};
};

// The most that one request of `limits.context` tokens holds at once.
inline int64_t pages_for_request(const CacheLayout& layout, const StepLimits& limits) {
  const int64_t whole = ceil_div(limits.context, limits.page_size);
  int64_t pages = 2 * int64_t{layout.state_pages};
  for (const int64_t window : layout.windows) {
    pages += window == 0 ? whole
                         : std::min(whole, ceil_div(window + limits.tokens, limits.page_size) + 1);
  }
  return pages;
}

}  // namespace quire::engine
