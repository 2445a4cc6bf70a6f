#include "backends/cuda/graphs.h"

#include <utility>

namespace quire::cuda {
namespace {

// Recording takes the host about as long as launching the kernels this many times.
constexpr int kMissesBeforeRecording = 2;
constexpr int kMostLateGraphs = 64;

}  // namespace

Graphs::Graphs(cudaStream_t stream, Launches launches)
    : stream_(stream), launches_(std::move(launches)) {}

void Graphs::record(const Shape& shape) {
  entries_[shape] = {.graph = record_graph(stream_, [&] { launches_(shape); }), .kept = true};
}

void Graphs::launch(const Shape& shape) {
  Entry& entry = entries_[shape];
  entry.last_use = ++uses_;
  if (entry.graph) return check(cudaGraphLaunch(entry.graph.get(), stream_), "launching a step");
  launches_(shape);
  if (++entry.misses < kMissesBeforeRecording) return;
  // The GPU has the step to work on meanwhile.
  make_room();
  entry.graph = record_graph(stream_, [&] { launches_(shape); });
}

void Graphs::make_room() {
  int count = 0;
  Entry* stalest = nullptr;
  for (auto& [shape, entry] : entries_) {
    if (entry.kept || !entry.graph) continue;
    ++count;
    if (stalest == nullptr || entry.last_use < stalest->last_use) stalest = &entry;
  }
  if (count < kMostLateGraphs) return;
  // With more shapes in use than fit, they would otherwise push each other out at every turn.
  constexpr int kMissesAfterEviction = 32;
  *stalest = {.misses = -kMissesAfterEviction};
}

}  // namespace quire::cuda
