#include "serving/output.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

namespace quire::serving {

std::string_view name_of(Ending::Reason reason) {
  constexpr std::array kNames{"stop", "length", "tool_calls", "abort", "stuck", "failed"};
  return kNames.at(static_cast<size_t>(reason));
}

void Output::append(Output next) {
  choice = next.choice;
  text += next.text;
  reasoning += next.reasoning;
  for (ToolCall& call : next.tool_calls) {
    if (!tool_calls.empty() && tool_calls.back().index == call.index) {
      tool_calls.back().arguments += call.arguments;
    } else {
      tool_calls.push_back(std::move(call));
    }
  }
  reasoning_tokens += next.reasoning_tokens;
  std::ranges::move(next.tokens, std::back_inserter(tokens));
  offsets.insert(offsets.end(), next.offsets.begin(), next.offsets.end());
  if (!next.prompt_scores.empty()) prompt_scores = std::move(next.prompt_scores);
  if (!next.vectors.empty()) vectors = std::move(next.vectors);
  if (next.lease) lease = std::move(next.lease);
  cached_tokens = next.cached_tokens;
  ending = std::move(next.ending);
  timings = next.timings;
  last = next.last;
}

}  // namespace quire::serving
