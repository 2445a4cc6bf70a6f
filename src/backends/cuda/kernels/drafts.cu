#include <algorithm>

#include "backends/cuda/kernels/drafts.h"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/selection.cuh"

namespace quire::cuda {
namespace {

constexpr int kThreads = 128;

// A thread takes one record of each kind.
__global__ void settle_kernel(StagedStep step, State state, bool has_rejected) {
  const size_t index = blockIdx.x * kThreads + threadIdx.x;
  const auto settle = [&](auto* records, size_t count, auto more) {
    if (index >= count || records[index].row == kNoRow) return;
    const Progress progress = state.rows.progress[raw(records[index].row)];
    const int excess = progress.slack + (has_rejected ? 0 : progress.rejected);
    records[index].position -= excess;
    more(records[index], excess, has_rejected ? progress.rejected : 0);
  };
  settle(state.places, step.places.size(), [](TokenPlace&, int, int) {});
  settle(state.spans, step.spans.size(), [](SpanPlace&, int, int) {});
  settle(state.tiles, step.tiles.size(),
         [](QueryTile& tile, int excess, int) { tile.span_end -= excess; });
  settle(state.parts, step.parts.size(), [](DecodePart& part, int, int) {
    part.end_key = min(part.end_key, round_up(part.position + 1, kKeyTile));
  });
  settle(state.tasks, step.tasks.size(), [](OutputTask& task, int, int passed_over) {
    task.position -= passed_over;
    task.token -= passed_over;
  });
}

__global__ void accept_kernel(State state, int rounds, bool lists_spans) {
  release_next();
  const int index = blockIdx.x * kThreads + threadIdx.x;
  if (index >= rounds) return;
  const RoundTask task = state.rounds[index];
  Progress progress = state.rows.progress[raw(task.row)];
  Round round{.verified = min(task.ahead.drafts, progress.proposed),
              .proposal = {task.proposal, task.ahead.proposes}};
  if (task.first_draw >= 0) {
    progress.last = task.end - progress.slack - task.ahead.drafts;
    TokenId* drafts = state.rows.tokens_of(task.row) + progress.last;
    const TokenId* drawn = state.drawn + task.first_draw;
    while (round.accepted < round.verified && drafts[round.accepted] == drawn[round.accepted])
      ++round.accepted;
    drafts[round.accepted] = drawn[round.accepted];
    progress.last += round.accepted;
  }
  progress.rejected = task.ahead.drafts - round.accepted;
  progress.proposed = task.ahead.proposes;
  state.rows.progress[raw(task.row)] = progress;
  state.mailbox->rounds[index] = round;
  if (!lists_spans) return;
  SpanPlace& span = state.spans[index];
  span.length = progress.rejected > 0 ? span.length - progress.rejected : 0;
  if (span.length == 0) span.row = kNoRow;
}

__global__ __launch_bounds__(kSelectionThreads) void pick_kernel(PickArgs args, State state) {
  const OutputTask task = state.tasks[blockIdx.x];
  await_previous();
  if (task.row == kNoRow) return;
  const int best = find_best({args.logits + int64_t{blockIdx.x} * args.pitch, args.choices});
  if (threadIdx.x == 0) {
    const TokenId draft = args.vocabulary != nullptr ? args.vocabulary[best] : TokenId{best};
    state.rows.tokens_of(task.row)[task.position] = draft;
    state.mailbox->proposals[task.proposal] = draft;
  }
  if (args.carried == nullptr || task.carried < 0) return;
  const int64_t packs = pitch_of(args.width) / kPack;
  for (int i = threadIdx.x; i < packs; i += kSelectionThreads) {
    static_cast<uint4*>(args.features)[task.carried * packs + i] =
        static_cast<const uint4*>(args.carried)[blockIdx.x * packs + i];
  }
}

dim3 blocks_for(size_t count) { return dim3(ceil_div(static_cast<int>(count), kThreads)); }

}  // namespace

void settle_positions(const Queue& queue, const StagedStep& step, const State& state,
                      bool has_rejected) {
  const size_t most = std::max({step.places.size(), step.spans.size(), step.tiles.size(),
                                step.parts.size(), step.tasks.size()});
  launch<settle_kernel>(queue.serial(), {blocks_for(most), kThreads}, step, state, has_rejected);
}

void accept_drafts(const Queue& queue, const State& state, int rounds, bool lists_spans) {
  launch<accept_kernel>(queue.serial(), {blocks_for(rounds), kThreads}, state, rounds, lists_spans);
}

void pick_drafts(const Queue& queue, const PickArgs& args, const State& state, int outputs) {
  launch<pick_kernel>(queue, {dim3(outputs), kSelectionThreads}, args, state);
}

}  // namespace quire::cuda
