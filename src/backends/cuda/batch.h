#pragma once

// A Step as the records that kernels read. Nothing here touches the device.

#include <span>
#include <vector>

#include "backends/cuda/kernels/state.h"

namespace quire::cuda {

// All that the launches of a step depend on.
struct Shape {
  int tokens;
  int outputs;
  int parts;
  int tiles;
};

struct Batch {
  std::vector<RowSetup> setups;   // At most one for a row, as kernels apply them in any order.
  std::vector<PageGrant> grants;  // Likewise, for an entry.
  std::vector<TokenPlace> places;
  std::vector<DecodePart> parts;
  std::vector<PrefillTile> tiles;
  std::vector<OutputTask> tasks;
  int outputs = 0;  // The tasks that are not filler.
  int candidates = 0;

  Shape shape() const;

  // Adds filler up to the size of a graph.
  void pad(const Shape& shape);
};

// `samplings` is by row, after the step's setups. Contexts are split so that the longest does not
// hold up the rest. Those that are split have at most `max_splits` parts among them.
Batch plan_batch(const Step& step, std::span<const Sampling> samplings, int max_splits);

StepResult read_result(const Batch& batch, const Mailbox& mailbox);

// The numbers of decoding rows that get a graph, rising to `rows`.
std::vector<int> graph_sizes(int rows);

}  // namespace quire::cuda
