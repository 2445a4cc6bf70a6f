#pragma once

// What the device knows of the running requests and of the current step. It lies at fixed
// addresses, so that a recorded graph can replay any step of its size.

#include <cstdint>
#include <span>

#include "backends/cuda/kernels/queue.h"
#include "program/step.h"

namespace quire::cuda {

// The row of a record that only fills a step up to the size of a graph.
inline constexpr RowId kNoRow{-1};

struct RowSettings {
  int32_t prompt_length;
  Sampling sampling;
  int32_t second_segment;
};

// What only the device knows of a row that speculates. It holds for steps that look ahead.
struct Progress {
  int32_t last;      // The position of the token drawn last.
  int32_t proposed;  // The drafts that stand after it.
  int32_t slack;     // How far the host's position for the current span is beyond the true one.
  int32_t rejected;  // Of that span's drafts, once they are settled.
};

struct Rows {
  RowSettings* settings;
  Progress* progress;
  TokenId* tokens;
  PageId* pages;
  int64_t token_pitch;
  int64_t table_pitch;
  int tables;
  int page_shift;  // A page holds 2^page_shift tokens.

  constexpr TokenId* tokens_of(RowId row) const { return tokens + raw(row) * token_pitch; }
  constexpr PageId* pages_of(RowId row, int table) const {
    return pages + (raw(row) * tables + table) * table_pitch;
  }
};

struct TokenPlace {
  RowId row = kNoRow;
  int32_t position = 0;
  // Whether store_heads prepares it. If not, its DecodeParts do, or it is filler.
  bool is_stored_first = false;
};

// Only a program with a recurrent state has these. They are in the order of their tokens.
struct SpanPlace {
  RowId row = kNoRow;
  int32_t position = 0;
  int32_t token = 1 << 30;
  int32_t length = 0;
  StateBanks state;
  bool in_chunks = false;  // If not, a Scan takes it token by token.
};

// Contexts are read, and split, in runs of this many positions.
inline constexpr int kKeyTile = 16;

// One of the `splits` stretches of the context that a decoding token attends over, or a few
// neighbouring tokens of a span with drafts.
struct DecodePart {
  RowId row = kNoRow;
  int32_t position = 0;  // Of the last.
  int32_t token = 0;     // The first.
  int32_t length = 1;
  int32_t fresh = 0;      // How many positions, up to the last, store_heads writes in this step.
  int32_t first_key = 0;  // Both are multiples of kKeyTile.
  int32_t end_key = 0;
  int32_t split = 0;
  int32_t splits = 1;
  int32_t first_partial = 0;  // Where the splits leave their results, if there are several.

  constexpr int first_position() const { return position - length + 1; }
  constexpr bool leads_splits() const { return splits > 1 && split == 0; }
};

// Neighbouring tokens of a span, which attend together.
struct QueryTile {
  RowId row = kNoRow;
  int32_t position = 0;
  int32_t token = 0;
  int32_t length = 0;
  int32_t span_end = 0;
  // As in the TokenMark of each of them.
  int32_t sees_from = 0;
  int32_t sees_until = 0;
};

// Rows of a product that have one adapter, or none. Each row is in one tile. Filler has no rows.
struct AdapterTile {
  static constexpr int kRows = 16;

  int32_t adapter = Span::kNoAdapter;
  int32_t matrix = 0;  // Which expert's.
  int32_t count = 0;
  int32_t used = 0;  // In the first of the host's lists: the tiles that are not filler.
  int32_t rows[kRows] = {};

  // For rows of at most this many kinds.
  static constexpr int most(int rows, int kinds) {
    return rows / kRows + kinds < rows ? rows / kRows + kinds : rows;
  }
};

struct OutputTask {
  RowId row = kNoRow;
  int32_t position = 0;  // Of the token to draw or to score.
  int32_t token = 0;     // The token of the step that yields the logits.
  bool draws = false;
  bool reports = false;    // Whether logprobs are wanted.
  bool processed = false;  // Whether they are of the scores that the draw saw.
  bool as_logits = false;
  bool is_doubtful = false;  // The row gets its token only once the drafts are settled.
  int32_t mask = Span::kNoMask;
  Range biases;
  Range candidates;
  int32_t pooled = 1;  // The tokens that it may pool, which end with its own.
  // For a drafter's output: its place in Mailbox::proposals, and as in DraftPass::Pick.
  int32_t proposal = 0;
  int32_t carried = -1;
};

// Only a step that looks ahead has these: one for each span.
struct RoundTask {
  RowId row;
  int32_t end;  // Of the span, as the host has it.
  Lookahead ahead;
  int32_t first_draw;  // Which of the step's tasks it is, or -1.
  int32_t proposal;    // Where its drafts go in Mailbox::proposals.
};

// All but `token` is set only if the task reports.
struct Verdict {
  TokenId token;
  int32_t rank;
  float logit;
  float top_logit;
  float log_total;  // Of exp(logit - top_logit) over the vocabulary.

  float logprob_of(float any_logit) const { return any_logit - top_logit - log_total; }
};

// One of the most likely tokens. A task's candidates come in no order.
struct Candidate {
  TokenId token;
  float logit;
};

// The pinned host memory that the sampler reads and writes directly.
struct Mailbox {
  const TokenBias* biases;
  uint32_t* masks;
  Verdict* verdicts;
  Candidate* candidates;
  float* vectors;
  Round* rounds;
  TokenId* proposals;
};

struct State {
  Rows rows;
  TokenPlace* places;
  SpanPlace* spans;
  DecodePart* parts;
  QueryTile* tiles;
  OutputTask* tasks;
  TokenId* drawn;  // For each task.
  RoundTask* rounds;
  AdapterTile* token_tiles;
  AdapterTile* output_tiles;
  Mailbox* mailbox;
  // For each token, if the program has an encoder or is one.
  TokenMark* marks = nullptr;
  // The same work again, for attention within windows or over sources. Both are as long as those
  // above.
  DecodePart* other_parts = nullptr;
  QueryTile* other_tiles = nullptr;
};

// A step in pinned host memory.
struct StagedStep {
  std::span<const RowSetup> setups;
  std::span<const TokenId> tokens;
  std::span<const PageGrant> grants;
  std::span<const TokenPlace> places;
  std::span<const SpanPlace> spans;
  std::span<const DecodePart> parts;
  std::span<const QueryTile> tiles;
  std::span<const OutputTask> tasks;
  std::span<const RoundTask> rounds;
  std::span<const AdapterTile> token_tiles;
  std::span<const AdapterTile> output_tiles;
  Mailbox mailbox;
  std::span<const Relay> relays;
  std::span<const TokenMark> marks;
  std::span<const DecodePart> other_parts;
  std::span<const QueryTile> other_tiles;
};

// Applies the setups, grants and relays, and makes `step` the current one.
void begin_step(const Queue& queue, const StagedStep& step, const State& state);

}  // namespace quire::cuda
