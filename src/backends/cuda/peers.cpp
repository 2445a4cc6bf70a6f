#include "backends/cuda/peers.h"

#include <algorithm>

#include "backends/cuda/kernels/ranks.h"

namespace quire::cuda {
namespace {

// Of all ranks' terms. Up to here the rounds of a sum cost more than its bytes.
constexpr size_t kMostGatheredBytes = 1 << 20;

}  // namespace

Peers join_peers(const Placement& placement, Rendezvous& rendezvous) {
  const auto [tensor_ranks, stages, whole_experts] = placement.partition;
  Peers peers{placement};
  if (tensor_ranks > 1)
    peers.stage.emplace(placement.stage_group(), placement.tensor_rank(), tensor_ranks, rendezvous);
  if (stages > 1)
    peers.pipeline.emplace(placement.pipeline_group(), placement.stage(), stages, rendezvous);
  return peers;
}

PeerRunner::PeerRunner(const Queue& queue, const Peers& peers, const Program& program,
                       const CompileOptions& options)
    : queue_(queue.serial()), peers_(peers), invariant_(options.batch_invariant) {
  const size_t ranks = peers.placement.partition.tensor_ranks;
  size_t most = 0;
  for (const op::Reduce* op : program.all<op::Reduce>()) {
    const size_t bytes =
        bytes_of({options.limits.most_rows(program[op->in]), program[op->in].width});
    most = std::max(most, sums_in_order(bytes) ? ranks * bytes : kMostGatheredBytes);
  }
  for (const op::Gather* op : program.all<op::Gather>()) {
    const Extent part{options.limits.most_rows(program[op->in]), op->widest()};
    most = std::max(most, ranks * bytes_of(part, program.is_wide(op->in)));
  }
  parts_ = arena_.allocate(most, kActivations);
}

size_t PeerRunner::bytes_of(Extent extent, bool wide) const {
  return size_of(wide ? DType::f32 : queue_.dtype) * extent.rows * pitch_of(extent.width);
}

// Each rank then gets all terms, and adds them in fp32. NCCL's ring rounds after each, in an order
// that depends on a token's place in the step. Between two ranks it moves no fewer bytes.
bool PeerRunner::sums_in_order(size_t bytes) const {
  const int ranks = peers_.placement.partition.tensor_ranks;
  return invariant_ || ranks == 2 || ranks * bytes <= kMostGatheredBytes;
}

void PeerRunner::reduce(Extent extent, void* in, const void* residual, void* out) const {
  const size_t bytes = bytes_of(extent);
  if (sums_in_order(bytes)) {
    peers_.stage->gather(queue_.stream, in, parts_, bytes);
    return sum_terms(queue_, extent, parts_, peers_.placement.partition.tensor_ranks, residual,
                     out);
  }
  peers_.stage->sum(queue_, in, residual != nullptr ? in : out, bytes / size_of(queue_.dtype));
  if (residual != nullptr) sum_terms(queue_, extent, in, 1, residual, out);
}

void PeerRunner::gather(int rows, const op::Gather& op, bool wide, const void* in,
                        void* out) const {
  const int rank = peers_.placement.tensor_rank();
  const size_t part_bytes = bytes_of({rows, op.widest()}, wide);
  if (const size_t own = bytes_of({rows, op.parts[rank].count}, wide); own < part_bytes) {
    std::byte* place = parts_ + rank * part_bytes;
    check(cudaMemcpyAsync(place, in, own, cudaMemcpyDeviceToDevice, queue_.stream), "gathering");
    in = place;
  }
  peers_.stage->gather(queue_.stream, in, parts_, part_bytes);
  join_parts(queue_, rows, op.parts, wide, parts_, part_bytes, out);
}

void PeerRunner::hand_on(Extent extent, const void* value) const {
  peers_.pipeline->send(queue_.stream, value, bytes_of(extent), peers_.placement.stage() + 1);
}

// Filler is cleared, or it would pass through the layers again and again until it overflowed.
void PeerRunner::take_over(Extent extent, int padded_rows, void* value) const {
  if (padded_rows > extent.rows) {
    check(cudaMemsetAsync(static_cast<std::byte*>(value) + bytes_of(extent), 0,
                          bytes_of({padded_rows - extent.rows, extent.width}), queue_.stream),
          "launching a step");
  }
  peers_.pipeline->receive(queue_.stream, value, bytes_of(extent), peers_.placement.stage() - 1);
}

}  // namespace quire::cuda
