#pragma once

// A Step as the records that kernels read. Nothing here touches the device.

#include <compare>
#include <optional>
#include <span>
#include <vector>

#include "backends/cuda/kernels/state.h"
#include "program/backend.h"

namespace quire::cuda {

// Over all the contexts of a step that are split. One block merges all the splits of a context.
inline constexpr int kMaxSplits = 64;

// How the attention and the adapters of a step are shared out among blocks.
struct Division {
  int tile_tokens;
  bool only_tiles = false;  // If so, a span of one token is a tile too.
  int splits = 1;           // How many parts of contexts it takes to keep the GPU busy.
  bool lists_spans = false;
  int adapter_slots = 0;
  // The most tokens in a part: in a small step, where more blocks end sooner, and in a larger one,
  // where fewer read less.
  int few_part_tokens = 1;
  int many_part_tokens = 1;
  bool lists_marks = false;
  bool has_short_tiles = false;  // Marks may end them anywhere.
  bool has_windows = false;
  int source_features = 0;  // Unless 0, spans also attend over so many.

  static constexpr bool is_small(int tokens) { return tokens <= 32; }
  int part_tokens(int tokens) const {
    return is_small(tokens) ? few_part_tokens : many_part_tokens;
  }

  static int most_contexts(const StepLimits& limits) {
    return std::min(limits.tokens, limits.rows + limits.doubtful());
  }
  int most_parts(int contexts) const {
    return only_tiles || contexts == 0 ? 0 : contexts - 1 + splits;
  }
  int most_adapter_tiles(int rows) const { return AdapterTile::most(rows, adapter_slots + 1); }
  int most_tiles(const StepLimits& limits) const {
    return limits.rows + limits.tokens / (has_short_tiles ? 1 : tile_tokens);
  }
};

// All that the launches of a step depend on.
struct Shape {
  int tokens;
  int outputs;
  int contexts;
  int parts;
  int tiles;
  int spans = 0;
  int token_tiles = 0;  // Both are 0 if no span has an adapter.
  int output_tiles = 0;
  bool has_drafts = false;

  auto operator<=>(const Shape&) const = default;
};

struct Batch {
  std::vector<RowSetup> setups;   // At most one for a row, as kernels apply them in any order.
  std::vector<PageGrant> grants;  // Likewise, for an entry.
  std::vector<TokenPlace> places;
  std::vector<SpanPlace> spans;
  std::vector<DecodePart> parts;
  std::vector<QueryTile> tiles;
  std::vector<TokenMark> marks;
  std::vector<DecodePart> other_parts;  // As in the State.
  std::vector<QueryTile> other_tiles;
  std::vector<OutputTask> tasks;
  std::vector<RoundTask> rounds;
  std::vector<AdapterTile> token_tiles;
  std::vector<AdapterTile> output_tiles;
  int contexts = 0;  // The tokens, or runs of them, that have parts.
  int outputs = 0;   // The tasks that are not filler.
  int candidates = 0;
  int proposals = 0;
  bool only_decodes = true;  // A span with drafts counts as decoding.
  bool has_drafts = false;
  bool follows = false;  // Whether any span does.
  bool has_graph = false;

  Shape shape() const;

  // Adds filler up to the size of a graph.
  void pad(const Shape& shape);
  // To its graph_shape, if it has one.
  void pad_for_graph(const StepLimits& limits, const Division& division);
};

// `samplings` is by row, after the step's setups. Contexts are split so that the longest does not
// hold up the rest. Those that are split have at most `division.splits` parts among them.
Batch plan_batch(const Step& step, std::span<const Sampling> samplings, const Division& division);

// For a drafter. `step` is the batch of the step that it follows.
Batch plan_pass(const DraftPass& pass, const Batch& step, const Division& division);

StepResult read_result(const Batch& batch, const Mailbox& mailbox);

// Those of the steps in which every row decodes, by rising size, and then again with adapters.
std::vector<Shape> decoding_shapes(const StepLimits& limits, const Division& division,
                                   bool has_drafts = false);

// What to pad a batch to, so that few graphs serve all steps. Nothing if it is too large to gain.
std::optional<Shape> graph_shape(const Batch& batch, const StepLimits& limits,
                                 const Division& division);

}  // namespace quire::cuda
