#pragma once

#include <functional>
#include <map>

#include "backends/cuda/batch.h"
#include "backends/cuda/runtime.h"

namespace quire::cuda {

// Launches the kernels of a step, through a graph if it has one for the shape. Mixed steps have too
// many shapes to record at the start, so theirs are recorded when they come up again.
class Graphs {
 public:
  using Launches = std::function<void(const Shape&)>;

  static constexpr int kMostLateGraphs = 64;
  // A recording holds up the step before it, so they are rare enough to stay out of the 99th
  // percentile.
  static constexpr int kStepsPerRecording = 256;

  Graphs(cudaStream_t stream, Launches launches);

  // This graph is kept for good.
  void record(const Shape& shape);

  void launch(const Shape& shape);

 private:
  static constexpr int kMostCredit = 4 * kStepsPerRecording;

  struct Entry {
    Graph graph;
    uint64_t last_use = 0;
    bool kept = false;
  };

  void make_room();

  cudaStream_t stream_;
  Launches launches_;
  std::map<Shape, Entry> entries_;
  uint64_t uses_ = 0;
  int credit_ = kMostCredit;  // In steps.
  bool has_memory_ = true;
};

}  // namespace quire::cuda
