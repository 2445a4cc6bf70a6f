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

// The row at which each tensor of the stack starts, and then the number of rows.
std::vector<size_t> lay_out(const Program& program, const Stack& stack) {
  std::vector<size_t> starts;
  size_t rows = 0;
  for (const Group& group : stack) {
    for (const WeightId id : group) {
      starts.push_back(rows);
      rows += program[id].rows;
    }
    if (program[group.front()].role == WeightSpec::Role::matrix) rows = round_up(rows, kPack);
  }
  starts.push_back(rows);
  return starts;
}

}  // namespace

Stack stack_of(const op::Linear& linear) {
  Stack stack;
  for (const op::Projection& projection : linear.projections) {
    if (stack.empty() || linear.gate) stack.emplace_back();
    stack.back().push_back(projection.weight);
  }
  return stack;
}

Weights::Weights(const Program& program, DType dtype, Arena& arena)
    : program_(program), dtype_(dtype), arena_(arena) {
  size_t bytes = 0;
  for (const WeightSpec& weight : program.weights) bytes += weight.rows * row_bytes(weight);
  require_memory(bytes, kPurpose);
}

const void* Weights::matrix(const Stack& stack) {
  if (const auto found = placed_.find(stack); found != placed_.end()) return found->second;
  const std::vector<size_t> starts = lay_out(program_, stack);
  const size_t pitch = pitch_bytes(program_[stack.front().front()].columns);
  std::byte* memory = arena_.allocate(starts.back() * pitch, kPurpose);
  auto start = starts.begin();
  for (const Group& group : stack) {
    for (const WeightId id : group) schedule(id, memory + *start++ * pitch);
  }
  return placed_[stack] = memory;
}

const void* Weights::biases(const op::Linear& linear) {
  const std::vector<size_t> starts = lay_out(program_, stack_of(linear));
  std::byte* memory = nullptr;
  for (size_t i = 0; i < linear.projections.size(); ++i) {
    if (!linear.projections[i].bias) continue;
    if (memory == nullptr) memory = arena_.allocate(starts.back() * size_of(dtype_), kPurpose);
    schedule(*linear.projections[i].bias, memory + starts[i] * size_of(dtype_));
  }
  return memory;
}

void Weights::schedule(WeightId id, std::byte* to) {
  const WeightSpec& weight = program_[id];
  const int rows = std::max(1, static_cast<int>(kTransferBytes / row_bytes(weight)));
  for (int first = 0; first < weight.rows; first += rows) {
    transfers_.push_back({&weight, first, std::min(rows, weight.rows - first),
                          to + first * pitch_bytes(weight.columns)});
  }
}

void Weights::carry_out(const Transfer& transfer, const WeightSource& source, std::byte* buffer,
                        cudaStream_t stream) const {
  const size_t width = row_bytes(*transfer.weight);
  source.read(*transfer.weight, transfer.first_row, dtype_, {buffer, transfer.rows * width});
  check(cudaMemcpy2DAsync(transfer.to, pitch_bytes(transfer.weight->columns), buffer, width, width,
                          transfer.rows, cudaMemcpyHostToDevice, stream),
        "copying weights");
  check(cudaStreamSynchronize(stream), "copying weights");
}

void Weights::load(const WeightSource& source) const {
  size_t buffer_bytes = 0;
  for (const Transfer& transfer : transfers_) {
    buffer_bytes = std::max(buffer_bytes, transfer.rows * row_bytes(*transfer.weight));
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
