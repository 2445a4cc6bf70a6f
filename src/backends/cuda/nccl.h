#pragma once

#include <cstddef>
#include <string>

#include "backends/cuda/kernels/queue.h"
#include "program/placement.h"

namespace quire::cuda {

// A group of ranks in NCCL, which is loaded when the first is made. It lasts as long as the
// process. Each call is put on the stream, and can be part of a graph.
class Communicator {
 public:
  // Returns once all have joined. Throws an Error that says what to install.
  Communicator(const std::string& group, int rank, int size, Rendezvous& rendezvous);

  // Of elements of the queue's type.
  void sum(const Queue& queue, const void* in, void* out, size_t count) const;
  // `own` may be the rank's place in `all`.
  void gather(cudaStream_t stream, const void* own, void* all, size_t bytes) const;
  void send(cudaStream_t stream, const void* data, size_t bytes, int rank) const;
  void receive(cudaStream_t stream, void* data, size_t bytes, int rank) const;

 private:
  void* handle_ = nullptr;
};

}  // namespace quire::cuda
