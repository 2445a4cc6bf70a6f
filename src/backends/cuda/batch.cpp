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

using Marks = std::span<const TokenMark>;

// A tile ends where the marks, if there are any, start to see otherwise.
void add_tiles(const Span& span, int first_token, const Division& division, Marks marks,
               std::vector<QueryTile>& tiles) {
  for (int i = 0, length = 0; i < span.length; i += length) {
    length = std::min(division.tile_tokens, span.length - i);
    const TokenMark mark = marks.empty() ? TokenMark{} : marks[i];
    for (int j = 1; !marks.empty() && j < length; ++j) {
      if (marks[i + j].sees_until != mark.sees_until) length = j;
    }
    tiles.push_back({span.row, span.position + i, first_token + i, length, span.end(),
                     mark.sees_from, mark.sees_until});
  }
}

void add_tokens(const Span& span, const Division& division, int part_tokens, Batch& batch,
                Marks marks = {}) {
  const auto first = static_cast<int32_t>(batch.places.size());
  const bool is_prompt = span.length > 1 && span.ahead.drafts == 0;
  const bool in_tiles = is_prompt || division.only_tiles;
  batch.only_decodes &= !is_prompt;
  batch.has_drafts |= span.ahead.drafts > 0;
  for (int i = 0; i < span.length; ++i)
    batch.places.push_back({span.row, span.position + i, in_tiles || span.length > 1});
  if (division.lists_spans)
    batch.spans.push_back({span.row, span.position, first, span.length, span.state,
                           is_prompt && !division.only_tiles});
  if (!in_tiles) {
    for (int i = 0; i < span.length; i += part_tokens) {
      const int end = std::min(i + part_tokens, span.length);
      batch.parts.push_back(
          {span.row, span.position + end - 1, first + i, end - i, span.length > 1 ? end : 0});
    }
    return;
  }
  add_tiles(span, first, division, division.has_windows ? Marks() : marks, batch.tiles);
}

// For the span whose tokens were added last. A source's page stands in for a row.
void add_other_attention(const Span& span, const Division& division, Marks marks, Batch& batch) {
  const int first = static_cast<int>(batch.places.size()) - span.length;
  if (division.has_windows) {
    const size_t before = batch.other_tiles.size();
    add_tiles(span, first, division, marks, batch.other_tiles);
    for (QueryTile& tile : std::span(batch.other_tiles).subspan(before))
      tile.span_end = tile.sees_until;
  }
  if (division.source_features == 0) return;
  const auto source = static_cast<RowId>(span.source);
  if (span.length == 1 && !division.only_tiles)
    return batch.other_parts.push_back({source, division.source_features - 1, first});
  const int most = std::min(division.tile_tokens, division.source_features);
  for (int i = 0; i < span.length; i += most) {
    batch.other_tiles.push_back(
        {source, 0, first + i, std::min(most, span.length - i), division.source_features});
  }
}

// For the span whose tokens were added last.
void add_outputs(const Span& span, const Sampling& sampling, Batch& batch) {
  for (int left = span.outputs; left > 0; --left) {
    const int draw = span.draw_count() - left;
    const bool draws = draw >= 0;
    const int32_t wanted = draws ? sampling.logprobs : sampling.prompt_logprobs;
    const Range candidates{batch.candidates, std::max(wanted, 0)};
    batch.tasks.push_back(
        {.row = span.row,
         .position = span.position + span.length - left + 1,
         .token = static_cast<int32_t>(batch.places.size()) - left,
         .draws = draws,
         .reports = wanted != Sampling::kNoLogprobs,
         .processed = draws && sampling.reports_processed(),
         .as_logits = draws && sampling.reports_logits(),
         .is_doubtful = span.ahead.drafts > 0,
         .mask = draws && span.mask != Span::kNoMask ? span.mask + draw : Span::kNoMask,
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
    if (part.splits > 1) partials += part.splits * part.length;
    const int tiles = part.position / kKeyTile + 1;
    for (part.split = 0; part.split < part.splits; ++part.split) {
      part.first_key = part.end_key;
      part.end_key += kKeyTile * (tiles / part.splits + (part.split < tiles % part.splits ? 1 : 0));
      parts.push_back(part);
    }
  }
  return parts;
}

// For the span whose outputs were added last.
void add_round(const Span& span, Batch& batch) {
  batch.rounds.push_back({span.row, span.end(), span.ahead,
                          span.draws ? batch.outputs - span.draw_count() : -1, batch.proposals});
  batch.proposals += span.ahead.proposes;
  batch.follows |= span.ahead.follows;
}

void divide_attention(const Division& division, Batch& batch) {
  batch.contexts = static_cast<int>(batch.parts.size());
  batch.parts = split_contexts(batch.parts, division.splits);
  // Blocks start in this order. With the longest first, they end at about the same time.
  std::ranges::sort(batch.parts, std::greater(),
                    [](const DecodePart& part) { return part.end_key - part.first_key; });
  if (batch.has_drafts) std::ranges::stable_partition(batch.parts, &DecodePart::leads_splits);
  std::ranges::sort(batch.tiles, std::greater(), &QueryTile::position);
  if (batch.other_parts.empty() && batch.other_tiles.empty()) return;
  batch.other_parts = split_contexts(batch.other_parts, division.splits);
  const auto equalize = [](auto& one, auto& other) {
    one.resize(std::max(one.size(), other.size()));
    other.resize(one.size());
  };
  equalize(batch.parts, batch.other_parts);
  equalize(batch.tiles, batch.other_tiles);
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

int most_decoding_tokens(const StepLimits& limits, bool has_drafts) {
  return has_drafts ? limits.doubtful() : std::min(limits.rows, limits.tokens);
}

Shape decoding_shape(int tokens, bool has_drafts, const StepLimits& limits,
                     const Division& division) {
  tokens = std::min(padded_rows(tokens), most_decoding_tokens(limits, has_drafts));
  const int rows = std::min(tokens, limits.rows);
  const int tiles = std::min(tokens, division.most_tiles(limits));
  return {.tokens = tokens,
          .outputs = std::min(tokens, limits.outputs),
          .contexts = division.only_tiles ? 0 : tokens,
          .parts = division.most_parts(tokens),
          .tiles = division.only_tiles ? tiles : 0,
          .spans = division.lists_spans ? rows : 0,
          .has_drafts = has_drafts};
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
          static_cast<int>(output_tiles.size()),
          has_drafts};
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
  if (!marks.empty()) marks.resize(shape.tokens);
  if (!other_parts.empty() || !other_tiles.empty()) {
    other_parts.resize(shape.parts);
    other_tiles.resize(shape.tiles);
  }
  spans.resize(shape.spans);
  token_tiles.resize(shape.token_tiles);
  output_tiles.resize(shape.output_tiles);
}

void Batch::pad_for_graph(const StepLimits& limits, const Division& division) {
  const std::optional<Shape> padded = graph_shape(*this, limits, division);
  has_graph = padded.has_value();
  if (padded) pad(*padded);
}

Batch plan_batch(const Step& step, std::span<const Sampling> samplings, const Division& division) {
  Batch batch{
      .setups = last_of_each(step.setups, [](const RowSetup& setup) { return setup.row; }),
      .grants = last_of_each(
          step.grants,
          [](const PageGrant& grant) { return std::tuple(grant.row, grant.table, grant.index); }),
  };
  const int part_tokens = division.part_tokens(count_tokens(step.spans));
  for (const Span& span : step.spans) {
    const Marks marks = span.marks.of(step.marks);
    add_tokens(span, division, part_tokens, batch, marks);
    add_other_attention(span, division, marks, batch);
    for (int i = 0; division.lists_marks && i < span.length; ++i)
      batch.marks.push_back(span.mark(step.marks, i));
    add_outputs(span, samplings[raw(span.row)], batch);
    add_round(span, batch);
  }
  if (!batch.has_drafts && !batch.follows && batch.proposals == 0) batch.rounds.clear();
  if (std::ranges::count(step.spans, Span::kNoAdapter, &Span::adapter) < std::ssize(step.spans)) {
    batch.token_tiles = tile_by_adapter(step.spans, &Span::length);
    batch.output_tiles = tile_by_adapter(step.spans, &Span::outputs);
  }
  divide_attention(division, batch);
  return batch;
}

Batch plan_pass(const DraftPass& pass, const Batch& step, const Division& division) {
  Batch batch;
  const int part_tokens = division.part_tokens(count_tokens(pass.spans));
  for (const Span& span : pass.spans) {
    add_tokens(span, division, part_tokens, batch);
    if (span.outputs == 0) continue;
    const DraftPass::Pick& pick = pass.picks[batch.outputs++];
    const RoundTask& round = step.rounds[pick.span];
    batch.tasks.push_back({.row = span.row,
                           .position = pick.position,
                           .token = static_cast<int32_t>(batch.places.size()) - 1,
                           .proposal = round.proposal + pick.position - round.end - 1,
                           .carried = pick.carried.value_or(-1)});
  }
  divide_attention(division, batch);
  return batch;
}

StepResult read_result(const Batch& batch, const Mailbox& mailbox) {
  StepResult result{.rounds = {mailbox.rounds, mailbox.rounds + batch.rounds.size()},
                    .proposals = {mailbox.proposals, mailbox.proposals + batch.proposals}};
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

std::vector<Shape> decoding_shapes(const StepLimits& limits, const Division& division,
                                   bool has_drafts) {
  std::vector<Shape> shapes;
  const int most = most_decoding_tokens(limits, has_drafts);
  for (int tokens = has_drafts ? 1 : 0; tokens < most; tokens = shapes.back().tokens) {
    shapes.push_back(decoding_shape(tokens + 1, has_drafts, limits, division));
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
  // Prompts of one token may follow the spans with drafts, and take a step past the largest shape.
  const bool fits = exact.tokens <= most_decoding_tokens(limits, exact.has_drafts);
  if (batch.only_decodes && fits && exact.outputs > 0)
    return adapted(decoding_shape(exact.tokens, exact.has_drafts, limits, division));
  if (exact.tokens > kMostMixedTokens) return std::nullopt;
  const int contexts = std::min(padded_count(batch.contexts), Division::most_contexts(limits));
  const int tiles = std::min(padded_count(exact.tiles), division.most_tiles(limits));
  return adapted({.tokens = std::min(round_up(padded_rows(exact.tokens), 16), limits.tokens),
                  .outputs = std::min(padded_count(exact.outputs), limits.outputs),
                  .contexts = contexts,
                  .parts = division.most_parts(contexts),
                  .tiles = tiles,
                  .spans = division.lists_spans ? std::min(contexts + tiles, limits.rows) : 0,
                  .has_drafts = exact.has_drafts});
}

}  // namespace quire::cuda
