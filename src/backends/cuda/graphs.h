#pragma once

#include <functional>
#include <map>

#include "backends/cuda/batch.h"
#include "backends/cuda/runtime.h"

namespace quire::cuda {

// Launches the kernels of a step, through a graph if it has one for the shape. Mixed steps have too
// many shapes to record at the start, so theirs are recorded once they have come up a few times.
class Graphs {
 public:
  using Launches = std::function<void(const Shape&)>;

  Graphs(cudaStream_t stream, Launches launches);

  // This graph is kept for good.
  void record(const Shape& shape);

  void launch(const Shape& shape);

 private:
  struct Entry {
    Graph graph;
    int misses = 0;
    uint64_t last_use = 0;
    bool kept = false;
  };

  void make_room();

  cudaStream_t stream_;
  Launches launches_;
  std::map<Shape, Entry> entries_;
  uint64_t uses_ = 0;
};

}  // namespace quire::cuda
