#include "backends/cuda/batch.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.h"

namespace quire::cuda {
namespace {

// Below this, merging a part costs more than reading it beside the others saves.
constexpr int64_t kMinPartTokens = 128;

template <typename Record, typename KeyOf>
std::vector<Record> last_of_each(const std::vector<Record>& all, KeyOf key_of) {
  std::vector<Record> records(all.rbegin(), all.rend());
  std::ranges::stable_sort(records, {}, key_of);
  records.erase(std::ranges::unique(records, {}, key_of).begin(), records.end());
  return records;
}

void add_tokens(const Span& span, Batch& batch) {
  const auto first = static_cast<int32_t>(batch.places.size());
  for (int i = 0; i < span.length; ++i) {
    batch.places.push_back({span.row, span.position + i, span.length == 1});
  }
  if (span.length == 1) {
    batch.parts.push_back({span.row, span.position, first});
    return;
  }
  for (int i = 0; i < span.length; i += kPrefillTileTokens) {
    batch.tiles.push_back(
        {span.row, span.position + i, first + i, std::min(kPrefillTileTokens, span.length - i)});
  }
}

// For the span whose tokens were added last.
void add_outputs(const Span& span, const Sampling& sampling, Batch& batch) {
  for (int left = span.outputs; left > 0; --left) {
    const bool draws = span.draws && left == 1;
    const int32_t wanted = draws ? sampling.logprobs : sampling.prompt_logprobs;
    const Range candidates{batch.candidates, std::max(wanted, 0)};
    batch.tasks.push_back({.row = span.row,
                           .position = span.position + span.length - left + 1,
                           .token = static_cast<int32_t>(batch.places.size()) - left,
                           .draws = draws,
                           .reports = wanted != Sampling::kNoLogprobs,
                           .processed = draws && sampling.reports_processed(),
                           .as_logits = draws && sampling.reports_logits(),
                           .mask = draws ? span.mask : Span::kNoMask,
                           .biases = span.biases,
                           .candidates = candidates});
    batch.candidates += candidates.count;
    ++batch.outputs;
  }
}

std::vector<DecodePart> split_contexts(const std::vector<DecodePart>& contexts, int max_splits) {
  int64_t total = 0;
  for (const DecodePart& context : contexts) total += context.position + 1;
  const int64_t least = std::max(kMinPartTokens, ceil_div(total, max_splits));

  std::vector<DecodePart> parts;
  int32_t partials = 0;
  for (DecodePart part : contexts) {
    part.splits = std::max(1, static_cast<int32_t>((part.position + 1) / least));
    part.first_partial = partials;
    if (part.splits > 1) partials += part.splits;
    for (part.split = 0; part.split < part.splits; ++part.split) parts.push_back(part);
  }
  return parts;
}

void add_alternatives(std::span<Candidate> candidates, const Verdict& verdict, StepResult& result) {
  std::ranges::sort(candidates, {}, [](const Candidate& candidate) {
    return std::pair(-candidate.logit, candidate.token);
  });
  for (const auto& [token, logit] : candidates) {
    result.alternatives.push_back({token, verdict.logprob_of(logit)});
  }
}

}  // namespace

Shape Batch::shape() const {
  return {static_cast<int>(places.size()), static_cast<int>(tasks.size()),
          static_cast<int>(parts.size()), static_cast<int>(tiles.size())};
}

void Batch::pad(const Shape& shape) {
  QUIRE_CHECK(shape.tokens >= std::ssize(places) && shape.outputs >= std::ssize(tasks) &&
              shape.parts >= std::ssize(parts));
  places.resize(shape.tokens);
  tasks.resize(shape.outputs);
  parts.resize(shape.parts);
}

Batch plan_batch(const Step& step, std::span<const Sampling> samplings, int max_splits) {
  Batch batch{
      .setups = last_of_each(step.setups, [](const RowSetup& setup) { return setup.row; }),
      .grants = last_of_each(
          step.grants, [](const PageGrant& grant) { return std::pair(grant.row, grant.index); }),
  };
  for (const Span& span : step.spans) {
    add_tokens(span, batch);
    add_outputs(span, samplings[raw(span.row)], batch);
  }
  batch.parts = split_contexts(batch.parts, max_splits);

  // Blocks start in this order. With the longest first, they end at about the same time.
  std::ranges::sort(batch.parts, std::greater(),
                    [](const DecodePart& part) { return part.position / part.splits; });
  std::ranges::sort(batch.tiles, std::greater(), &PrefillTile::position);
  return batch;
}

StepResult read_result(const Batch& batch, const Mailbox& mailbox) {
  StepResult result;
  result.outputs.reserve(batch.outputs);
  result.alternatives.reserve(batch.candidates);
  for (int i = 0; i < batch.outputs; ++i) {
    const OutputTask& task = batch.tasks[i];
    const Verdict& verdict = mailbox.verdicts[i];
    if (!task.reports) {
      result.outputs.push_back({verdict.token});
      continue;
    }
    result.outputs.push_back(
        {verdict.token, verdict.logprob_of(verdict.logit), verdict.rank, task.candidates});
    add_alternatives(std::span(mailbox.candidates + task.candidates.first, task.candidates.count),
                     verdict, result);
  }
  return result;
}

std::vector<int> graph_sizes(int rows) {
  std::vector<int> sizes;
  // Filler is nearly free while reading the weights is the limit.
  for (int size = 1; size < rows; size += size < 8 ? 1 : size < 256 ? 8 : 32) sizes.push_back(size);
  sizes.push_back(rows);
  return sizes;
}

}  // namespace quire::cuda
