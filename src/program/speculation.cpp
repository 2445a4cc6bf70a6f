#include "program/speculation.h"

namespace quire {
namespace {

// The shape of a span that verifies, if it is one or reads one again.
Span first_span(const Drafter& drafter, const Span& span) {
  const Range reads = drafter.head ? Range{span.position, span.length} : span.ahead.reads;
  return {.row = span.row,
          .position = reads.first,
          .length = reads.count,
          .outputs = span.ahead.proposes > 0 ? 1 : 0,
          .ahead = {.drafts = span.ahead.drafts > 0 ? reads.count - 1 : 0}};
}

}  // namespace

std::vector<DraftPass> plan_passes(const Drafter& drafter, std::span<const Span> spans) {
  std::vector<DraftPass> passes(1);
  passes[0].has_rejected = drafter.head.has_value();
  for (int index = 0; index < std::ssize(spans); ++index) {
    const Span& span = spans[index];
    const Span first = first_span(drafter, span);
    if (first.length > 0) passes[0].spans.push_back(first);
    if (std::ssize(passes) < span.ahead.proposes) passes.resize(span.ahead.proposes);
    for (int draft = 0; draft < span.ahead.proposes; ++draft) {
      DraftPass& pass = passes[draft];
      if (draft > 0) {
        passes[draft - 1].picks.back().carried = static_cast<int>(pass.spans.size());
        pass.spans.push_back(
            {.row = span.row, .position = first.end() + draft - 1, .length = 1, .outputs = 1});
      }
      pass.picks.push_back({index, span.end() + 1 + draft});
    }
  }
  if (passes[0].spans.empty()) passes.clear();
  return passes;
}

}  // namespace quire
