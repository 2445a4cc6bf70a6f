#include "backends/cuda/weights.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

namespace quire::cuda {
namespace {

// Large enough for the bus, and small enough to pin quickly and to stay in the host's cache.
constexpr size_t kTransferBytes = 2 << 20;
constexpr size_t kMaxLoaders = 16;
constexpr std::string_view kPurpose = "the weights";

// Calls `visit(projection, first_row)`, and returns the number of rows.
template <typename Visit>
size_t lay_out(const Program& program, const Stack& stack, Visit visit) {
  size_t rows = 0;
  for (const Shelf& shelf : stack) {
    for (const op::Projection& projection : shelf) {
      visit(projection, rows);
      rows += program[projection.weight].rows;
    }
    if (program[shelf.front().weight].role == WeightSpec::Role::matrix)
      rows = round_up(rows, kPack);
  }
  return rows;
}

}  // namespace

Stack stack_of(const op::Linear& linear) {
  if (linear.gated) return {{linear.projections[0]}, {linear.projections[1]}};
  return {linear.projections};
}

Weights::Weights(const Program& program, DType dtype, Arena& arena)
    : program_(program), dtype_(dtype), arena_(arena) {
  size_t bytes = 0;
  for (const WeightSpec& weight : program.weights)
    bytes += size_of(dtype) * weight.rows * weight.columns;
  require_memory(bytes, kPurpose);
}

const void* Weights::matrix(const Stack& stack) {
  std::vector<WeightId> ids;
  const size_t rows = lay_out(
      program_, stack, [&](const op::Projection& one, size_t) { ids.push_back(one.weight); });
  if (const auto found = placed_.find(ids); found != placed_.end()) return found->second;
  const size_t pitch = pitch_bytes(program_[ids.front()].columns);
  std::byte* memory = arena_.allocate(rows * pitch, kPurpose);
  lay_out(program_, stack, [&](const op::Projection& one, size_t row) {
    schedule(one.weight, dtype_, memory + row * pitch, pitch);
  });
  return placed_[ids] = memory;
}

const void* Weights::biases(const Stack& stack) {
  bool has_any = false;
  const size_t rows = lay_out(
      program_, stack, [&](const op::Projection& one, size_t) { has_any |= one.bias.has_value(); });
  if (!has_any) return nullptr;
  const size_t size = size_of(dtype_);
  std::byte* memory = arena_.allocate(rows * size, kPurpose);
  lay_out(program_, stack, [&](const op::Projection& one, size_t row) {
    if (one.bias) schedule(*one.bias, dtype_, memory + row * size, rows * size);
  });
  return memory;
}

const void* Weights::tensor(std::optional<WeightId> id) {
  return id ? matrix({Shelf{op::Projection{*id}}}) : nullptr;
}

const float* Weights::floats(std::optional<WeightId> id) {
  if (!id) return nullptr;
  const size_t pitch = program_[*id].columns * sizeof(float);
  std::byte* memory = arena_.allocate(program_[*id].rows * pitch, kPurpose);
  schedule(*id, DType::f32, memory, pitch);
  return reinterpret_cast<const float*>(memory);
}

NormArgs Weights::norm(const std::optional<Norm>& norm) {
  return norm ? NormArgs{tensor(norm->scale), norm->epsilon, norm->offset} : NormArgs{};
}

void Weights::schedule(WeightId id, DType type, std::byte* to, size_t pitch) {
  const WeightSpec& weight = program_[id];
  const int rows = std::max(1, static_cast<int>(kTransferBytes / (weight.columns * size_of(type))));
  for (int first = 0; first < weight.rows; first += rows) {
    transfers_.push_back(
        {&weight, first, std::min(rows, weight.rows - first), type, to + first * pitch, pitch});
  }
}

void Weights::carry_out(const Transfer& transfer, const WeightSource& source, std::byte* buffer,
                        cudaStream_t stream) {
  const size_t width = transfer.row_bytes();
  source.read(*transfer.weight, transfer.first_row, transfer.type, {buffer, transfer.rows * width});
  check(cudaMemcpy2DAsync(transfer.to, transfer.pitch, buffer, width, width, transfer.rows,
                          cudaMemcpyHostToDevice, stream),
        "copying weights");
  check(cudaStreamSynchronize(stream), "copying weights");
}

void Weights::load(const WeightSource& source) const {
  size_t buffer_bytes = 0;
  for (const Transfer& transfer : transfers_) {
    buffer_bytes = std::max(buffer_bytes, transfer.rows * transfer.row_bytes());
  }
  buffer_bytes = round_up(buffer_bytes, 4096);
  const size_t count = std::clamp<size_t>(std::thread::hardware_concurrency(), 2, kMaxLoaders);
  const PinnedMemory buffers = allocate_pinned(count * buffer_bytes);

  std::atomic<size_t> next = 0;
  const auto work = [&](std::byte* buffer) {
    try {
      const Stream stream = make_stream();
      for (size_t i = next++; i < transfers_.size(); i = next++) {
        carry_out(transfers_[i], source, buffer, stream.get());
      }
    } catch (...) {
      next = transfers_.size();  // Stops the others.
      throw;
    }
  };
  std::vector<std::future<void>> loaders;
  loaders.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    loaders.push_back(std::async(std::launch::async, work, buffers.get() + i * buffer_bytes));
  }
  for (std::future<void>& loader : loaders) loader.get();
}

}  // namespace quire::cuda
