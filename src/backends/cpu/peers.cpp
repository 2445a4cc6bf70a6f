#include "backends/cpu/peers.h"

#include <algorithm>

#include "base/module.h"

namespace quire::cpu {
namespace {

constexpr Module kGloo{"gloo", "ranks on the CPU", "libgloo-dev"};

// Up to here a sum takes one round, in which every rank gets every term.
constexpr size_t kMostGatheredFloats = 1 << 15;

std::unique_ptr<Collectives> connect(const std::string& group, int rank, int size,
                                     Rendezvous& rendezvous) {
  if (size == 1) return nullptr;
  return std::unique_ptr<Collectives>(kGloo.load<Connect>()(group, rank, size, rendezvous));
}

// Grows only, as clearing it for every op would show.
std::span<float> room(std::vector<float>& memory, size_t size) {
  if (memory.size() < size) memory.resize(size);
  return std::span(memory).first(size);
}

void pack(int rows, const Matrix& value, float* to, size_t pitch) {
  for (int row = 0; row < rows; ++row) std::ranges::copy(value[row], to + row * pitch);
}

// `terms` lie `pitch` apart. The sum goes to the first.
void add_up(const Kernels& kernels, std::span<float> first, int terms, size_t pitch) {
  for (int term = 1; term < terms; ++term)
    kernels.blend(first, 1, first.data() + term * pitch, 1, first.data());
}

}  // namespace

Peers::Peers(const Placement& placement, Rendezvous& rendezvous)
    : placement_(placement),
      stage_(connect(placement.stage_group(), placement.tensor_rank(),
                     placement.partition.tensor_ranks, rendezvous)),
      pipeline_(connect(placement.pipeline_group(), placement.stage(), placement.partition.stages,
                        rendezvous)) {}

// Each rank sums one of the parts, and then all get those sums.
void Peers::sum_in_parts(const Kernels& kernels, std::span<float> parts) {
  const int ranks = placement_.partition.tensor_ranks;
  const size_t part = parts.size() / ranks;
  const std::span received = room(received_, parts.size());
  stage_->exchange(parts, received);
  add_up(kernels, received.first(part), ranks, part);
  std::ranges::copy(received.first(part), &parts[placement_.tensor_rank() * part]);
  stage_->gather(parts);
}

void Peers::reduce(Processor& processor, int rows, const Matrix& in, const Matrix& residual,
                   const Matrix& out) {
  const int ranks = placement_.partition.tensor_ranks;
  const size_t size = size_t{1} * rows * in.width;
  const bool at_once = ranks == 2 || size <= kMostGatheredFloats;
  const std::span parts = room(parts_, at_once ? ranks * size : round_up(size, ranks));
  pack(rows, in, &parts[at_once ? placement_.tensor_rank() * size : 0], in.width);
  if (at_once) {
    stage_->gather(parts);
  } else {
    sum_in_parts(processor.kernels, parts);
  }
  processor.for_each_row(rows, in.width, [&](int row) {
    const std::span sum = parts.subspan(size_t{1} * row * in.width, in.width);
    if (at_once) add_up(processor.kernels, sum, ranks, size);
    if (residual.data != nullptr)
      return processor.kernels.blend(sum, 1, residual[row].data(), 1, out[row].data());
    std::ranges::copy(sum, out[row].begin());
  });
}

void Peers::gather(Processor& processor, int rows, const op::Gather& op, const Matrix& in,
                   const Matrix& out) {
  const size_t pitch = op.widest();
  const size_t size = rows * pitch;
  const std::span parts = room(parts_, op.parts.size() * size);
  pack(rows, in, &parts[placement_.tensor_rank() * size], pitch);
  stage_->gather(parts);
  processor.for_each_row(rows, out.width, [&](int row) {
    for (size_t rank = 0; rank < op.parts.size(); ++rank) {
      std::copy_n(&parts[rank * size + row * pitch], op.parts[rank].count,
                  &out[row][op.parts[rank].first]);
    }
  });
}

void Peers::hand_on(int rows, const Matrix& value) {
  pipeline_->send({value.data, rows * value.stride}, placement_.stage() + 1);
}

void Peers::take_over(int rows, const Matrix& value) {
  pipeline_->receive({value.data, rows * value.stride}, placement_.stage() - 1);
}

}  // namespace quire::cpu
