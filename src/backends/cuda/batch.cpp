#include "backends/cuda/batch.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <tuple>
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

void add_tokens(const Span& span, const Division& division, Batch& batch) {
  const auto first = static_cast<int32_t>(batch.places.size());
  const bool in_tiles = span.length > 1 || division.only_tiles;
  for (int i = 0; i < span.length; ++i)
    batch.places.push_back({span.row, span.position + i, in_tiles});
  if (division.lists_spans)
    batch.spans.push_back({span.row, span.position, first, span.length, span.state});
  if (!in_tiles) {
    batch.parts.push_back({span.row, span.position, first});
    return;
  }
  for (int i = 0; i < span.length; i += division.tile_tokens) {
    batch.tiles.push_back({span.row, span.position + i, first + i,
                           std::min(division.tile_tokens, span.length - i),
                           span.position + span.length});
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
                           .candidates = candidates,
                           .pooled = span.outputs == 1 ? span.length : 1});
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
    const int tiles = part.position / kKeyTile + 1;
    for (part.split = 0; part.split < part.splits; ++part.split) {
      part.first_key = part.end_key;
      part.end_key += kKeyTile * (tiles / part.splits + (part.split < tiles % part.splits ? 1 : 0));
      parts.push_back(part);
    }
  }
  return parts;
}

// `rows` is the member of a span that counts them.
std::vector<AdapterTile> tile_by_adapter(const std::vector<Span>& spans, int32_t Span::* rows) {
  std::vector<AdapterTile> tiles;
  std::map<int, size_t> newest;  // By adapter.
  int row = 0;
  for (const Span& span : spans) {
    for (const int end = row + span.*rows; row < end; ++row) {
      const auto [entry, is_first] = newest.try_emplace(span.adapter);
      if (is_first || tiles[entry->second].count == AdapterTile::kRows) {
        entry->second = tiles.size();
        tiles.push_back({.adapter = span.adapter});
      }
      AdapterTile& tile = tiles[entry->second];
      tile.rows[tile.count++] = row;
    }
  }
  if (!tiles.empty()) tiles.front().used = static_cast<int>(tiles.size());
  return tiles;
}

Shape with_adapters(Shape shape, const Division& division) {
  shape.token_tiles = division.most_adapter_tiles(shape.tokens);
  shape.output_tiles = division.most_adapter_tiles(shape.outputs);
  return shape;
}

void add_alternatives(std::span<Candidate> candidates, const Verdict& verdict, StepResult& result) {
  std::ranges::sort(candidates, {}, [](const Candidate& candidate) {
    return std::pair(-candidate.logit, candidate.token);
  });
  for (const auto& [token, logit] : candidates) {
    result.alternatives.push_back({token, verdict.logprob_of(logit)});
  }
}

// Filler is nearly free while reading the weights is the limit.
int padded_rows(int rows) { return round_up(rows, rows <= 8 ? 1 : rows <= 256 ? 8 : 32); }

// Coarser, for what is only one of the sizes of a mixed step.
int padded_count(int count) {
  if (count == 0) return 0;
  return count <= 32 ? static_cast<int>(std::bit_ceil<unsigned>(count)) : round_up(count, 32);
}

Shape decoding_shape(int rows, const StepLimits& limits, const Division& division) {
  rows = std::min({padded_rows(rows), limits.rows, limits.tokens});
  return {.tokens = rows,
          .outputs = std::min(rows, limits.outputs),
          .contexts = division.only_tiles ? 0 : rows,
          .parts = division.most_parts(rows),
          .tiles = division.only_tiles ? rows : 0,
          .spans = division.lists_spans ? rows : 0};
}

}  // namespace

Shape Batch::shape() const {
  return {static_cast<int>(places.size()),
          static_cast<int>(tasks.size()),
          contexts,
          static_cast<int>(parts.size()),
          static_cast<int>(tiles.size()),
          static_cast<int>(spans.size()),
          static_cast<int>(token_tiles.size()),
          static_cast<int>(output_tiles.size())};
}

void Batch::pad(const Shape& shape) {
  QUIRE_CHECK(shape.tokens >= std::ssize(places) && shape.outputs >= std::ssize(tasks) &&
              shape.parts >= std::ssize(parts) && shape.tiles >= std::ssize(tiles) &&
              shape.spans >= std::ssize(spans));
  places.resize(shape.tokens);
  tasks.resize(shape.outputs);
  contexts = shape.contexts;
  parts.resize(shape.parts);
  tiles.resize(shape.tiles);
  spans.resize(shape.spans);
  token_tiles.resize(shape.token_tiles);
  output_tiles.resize(shape.output_tiles);
}

Batch plan_batch(const Step& step, std::span<const Sampling> samplings, const Division& division) {
  Batch batch{
      .setups = last_of_each(step.setups, [](const RowSetup& setup) { return setup.row; }),
      .grants = last_of_each(
          step.grants,
          [](const PageGrant& grant) { return std::tuple(grant.row, grant.table, grant.index); }),
  };
  for (const Span& span : step.spans) {
    batch.only_decodes &= span.length == 1;
    add_tokens(span, division, batch);
    add_outputs(span, samplings[raw(span.row)], batch);
  }
  if (std::ranges::count(step.spans, Span::kNoAdapter, &Span::adapter) < std::ssize(step.spans)) {
    batch.token_tiles = tile_by_adapter(step.spans, &Span::length);
    batch.output_tiles = tile_by_adapter(step.spans, &Span::outputs);
  }
  batch.contexts = static_cast<int>(batch.parts.size());
  batch.parts = split_contexts(batch.parts, division.splits);

  // Blocks start in this order. With the longest first, they end at about the same time.
  std::ranges::sort(batch.parts, std::greater(),
                    [](const DecodePart& part) { return part.end_key - part.first_key; });
  std::ranges::sort(batch.tiles, std::greater(), &QueryTile::position);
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

std::vector<Shape> decoding_shapes(const StepLimits& limits, const Division& division) {
  std::vector<Shape> shapes;
  for (int rows = 0; rows < std::min(limits.rows, limits.tokens); rows = shapes.back().tokens) {
    shapes.push_back(decoding_shape(rows + 1, limits, division));
  }
  for (size_t i = 0, plain = shapes.size(); division.adapter_slots > 0 && i < plain; ++i)
    shapes.push_back(with_adapters(shapes[i], division));
  return shapes;
}

std::optional<Shape> graph_shape(const Batch& batch, const StepLimits& limits,
                                 const Division& division) {
  constexpr int kMostMixedTokens = 512;
  const Shape exact = batch.shape();
  const auto adapted = [&](const Shape& shape) {
    return exact.token_tiles > 0 ? with_adapters(shape, division) : shape;
  };
  if (batch.only_decodes) return adapted(decoding_shape(exact.tokens, limits, division));
  if (exact.tokens > kMostMixedTokens) return std::nullopt;
  const int contexts = std::min(padded_count(batch.contexts), limits.rows);
  const int tiles = std::min(padded_count(exact.tiles), division.most_tiles(limits));
  return adapted({.tokens = std::min(round_up(padded_rows(exact.tokens), 16), limits.tokens),
                  .outputs = std::min(padded_count(exact.outputs), limits.outputs),
                  .contexts = contexts,
                  .parts = division.most_parts(contexts),
                  .tiles = tiles,
                  .spans = division.lists_spans ? std::min(contexts + tiles, limits.rows) : 0});
}

}  // namespace quire::cuda
