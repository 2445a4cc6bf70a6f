#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/state.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksPerJob = 16;

// Each job waits on the bus for host memory, so they run side by side.
enum class Job {
  setups,
  grants,
  relays,
  places,
  spans,
  parts,
  tiles,
  token_tiles,
  output_tiles,
  marks,
  other_parts,
  other_tiles,
  rounds,
  tasks,
  count
};

__device__ int first_index() { return blockIdx.x * kThreads + threadIdx.x; }

template <typename Record>
__device__ void copy_records(std::span<const Record> from, Record* to) {
  const auto* words = reinterpret_cast<const uint32_t*>(from.data());
  const int count = from.size_bytes() / sizeof(uint32_t);
  for (int i = first_index(); i < count; i += kBlocksPerJob * kThreads) {
    reinterpret_cast<uint32_t*>(to)[i] = words[i];
  }
}

__device__ void apply_setups(const StagedStep& step, const Rows& rows) {
  for (int index = blockIdx.x; index < step.setups.size(); index += kBlocksPerJob) {
    const RowSetup setup = step.setups.data()[index];
    if (threadIdx.x == 0)
      rows.settings[raw(setup.row)] = {setup.prompt_length, setup.sampling, setup.second_segment};
    for (int i = threadIdx.x; i < setup.tokens.count; i += kThreads) {
      rows.tokens_of(setup.row)[i] = step.tokens.data()[setup.tokens.first + i];
    }
  }
}

__device__ void apply_grants(std::span<const PageGrant> grants, const Rows& rows) {
  for (int i = first_index(); i < grants.size(); i += kBlocksPerJob * kThreads) {
    const PageGrant grant = grants.data()[i];
    rows.pages_of(grant.row, grant.table)[grant.index] = grant.page;
  }
}

// A setup in the same step has the same token there.
__device__ void apply_relays(std::span<const Relay> relays, const Rows& rows) {
  for (int i = first_index(); i < relays.size(); i += kBlocksPerJob * kThreads) {
    const Relay relay = relays.data()[i];
    rows.tokens_of(relay.row)[relay.position] = relay.token;
  }
}

__device__ void begin_rounds(std::span<const RoundTask> rounds, const State& state) {
  for (int i = first_index(); i < rounds.size(); i += kBlocksPerJob * kThreads) {
    const RoundTask round = state.rounds[i] = rounds.data()[i];
    Progress& progress = state.rows.progress[raw(round.row)];
    progress.slack = round.ahead.follows ? round.end - 1 - round.ahead.drafts - progress.last : 0;
    progress.rejected = 0;
  }
}

__global__ void begin_step_kernel(StagedStep step, State state) {
  switch (static_cast<Job>(blockIdx.y)) {
    case Job::setups:
      return apply_setups(step, state.rows);
    case Job::grants:
      return apply_grants(step.grants, state.rows);
    case Job::relays:
      return apply_relays(step.relays, state.rows);
    case Job::places:
      return copy_records(step.places, state.places);
    case Job::spans:
      return copy_records(step.spans, state.spans);
    case Job::parts:
      return copy_records(step.parts, state.parts);
    case Job::tiles:
      return copy_records(step.tiles, state.tiles);
    case Job::token_tiles:
      return copy_records(step.token_tiles, state.token_tiles);
    case Job::output_tiles:
      return copy_records(step.output_tiles, state.output_tiles);
    case Job::marks:
      return copy_records(step.marks, state.marks);
    case Job::other_parts:
      return copy_records(step.other_parts, state.other_parts);
    case Job::other_tiles:
      return copy_records(step.other_tiles, state.other_tiles);
    case Job::rounds:
      return begin_rounds(step.rounds, state);
    default:
      if (first_index() == 0) *state.mailbox = step.mailbox;
      return copy_records(step.tasks, state.tasks);
  }
}

}  // namespace

void begin_step(const Queue& queue, const StagedStep& step, const State& state) {
  const dim3 blocks(kBlocksPerJob, static_cast<int>(Job::count));
  launch<begin_step_kernel>(queue.serial(), {blocks, kThreads}, step, state);
}

}  // namespace quire::cuda
