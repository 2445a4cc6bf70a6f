#include "backends/cuda/graphs.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace quire::cuda {

Graphs::Graphs(cudaStream_t stream, Launches launches)
    : stream_(stream), launches_(std::move(launches)) {}

void Graphs::record(const Shape& shape) {
  entries_[shape] = {.graph = record_graph(stream_, [&] { launches_(shape); }), .kept = true};
}

void Graphs::launch(const Shape& shape) {
  credit_ = std::min(credit_ + 1, kMostCredit);
  Entry& entry = entries_[shape];
  const bool is_new = std::exchange(entry.last_use, ++uses_) == 0;
  if (entry.graph) return check(cudaGraphLaunch(entry.graph.get(), stream_), "launching a step");
  launches_(shape);
  if (is_new || credit_ < kStepsPerRecording || !has_memory_) return;

  credit_ -= kStepsPerRecording;
  make_room();
  const Recording recording = record_launches(stream_, [&] { launches_(shape); });
  try {
    entry.graph = build_graph(stream_, recording);
  } catch (const Error& fault) {
    cudaGetLastError();  // Clears it, or the next launch would seem to have failed.
    has_memory_ = false;
    log::warning("No more graphs will be recorded, so some steps will be slower: {}", fault.what());
  }
}

void Graphs::make_room() {
  int count = 0;
  Entry* stalest = nullptr;
  for (auto& [shape, entry] : entries_) {
    if (entry.kept || !entry.graph) continue;
    ++count;
    if (stalest == nullptr || entry.last_use < stalest->last_use) stalest = &entry;
  }
  if (count >= kMostLateGraphs) *stalest = {};
}

}  // namespace quire::cuda
