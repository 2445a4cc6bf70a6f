// The rules of program/lookup.h. A block searches for one row, and a warp's lanes are the voters.

#include "backends/cuda/kernels/drafts.h"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/numeric.cuh"

namespace quire::cuda {
namespace {

constexpr int kThreads = 512;
static_assert(Lookup::kVoters == kWarp && Corpus::kCandidates <= kThreads);

using Rank = unsigned long long;

__global__ void append_kernel(Corpus corpus, const TokenId* answers, int count) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  if (i < count) corpus.ring[(corpus.end - count + i) % corpus.capacity] = answers[i];
}

__global__ void index_kernel(Corpus corpus, int count) {
  const int64_t position = corpus.end - count + blockIdx.x * kThreads + threadIdx.x;
  if (uint64_t* entry = corpus.entry(blockIdx.y, position))
    atomicMax(reinterpret_cast<Rank*>(entry), position);
}

// By a warp. Calls `put(index, token)` for each draft, and returns their number.
template <typename Put>
__device__ int vote(const Search& search, Rank rank, int wanted, Put put) {
  const Rank best = warp_max(rank);
  if (best == 0) return 0;
  const Match own = Match::of(rank);
  const int length = Match::of(best).length;
  bool stays = search.lookup.votes ? own.length == length : rank == best;
  const int most = search.lookup.most_drafts(wanted, length);
  float share = 1;
  for (int count = 0; count < most; ++count) {
    const TokenId token = stays ? search.after(own, count) : kNoToken;
    stays = token != kNoToken;
    const unsigned voters = __ballot_sync(kAllLanes, stays);
    if (voters == 0) return count;
    const int support = __popc(__match_any_sync(kAllLanes, raw(token)) & voters);
    const int most_support = __reduce_max_sync(kAllLanes, support);
    const Rank winner = warp_max(support == most_support ? rank : 0);
    share *= static_cast<float>(most_support) / static_cast<float>(__popc(voters));
    if (share < search.lookup.least_share) return count;
    const TokenId draft{__reduce_max_sync(kAllLanes, rank == winner ? raw(token) : 0)};
    if (lane_index() == 0) put(count, draft);
    stays = token == draft;
  }
  return most;
}

__global__ __launch_bounds__(kThreads) void lookup_kernel(Lookup lookup, Corpus corpus,
                                                          State state) {
  __shared__ Rank seats[Lookup::kVoters];
  if (threadIdx.x < Lookup::kVoters) seats[threadIdx.x] = 0;
  __syncthreads();
  const RoundTask task = state.rounds[blockIdx.x];
  await_previous();
  if (task.ahead.proposes == 0) return;

  Progress& progress = state.rows.progress[raw(task.row)];
  TokenId* tokens = state.rows.tokens_of(task.row);
  const Search search{lookup, corpus, tokens, progress.last + 1};
  const auto offer = [&](const Match& match) {
    if (match.length > 0) atomicMax(&seats[match.end % Lookup::kVoters], match.rank());
  };
  const TokenId last = search.back(1);
#pragma unroll 4
  for (int end = 1 + threadIdx.x; end < search.length; end += kThreads) {
    if (tokens[end - 1] == last) offer(search.match(true, end));
  }
  if (threadIdx.x < Corpus::kCandidates) offer(search.match_in_corpus(threadIdx.x));
  __syncthreads();
  if (warp_index() > 0) return;

  const int count =
      vote(search, seats[lane_index()], task.ahead.proposes, [&](int i, TokenId draft) {
        tokens[search.length + i] = state.mailbox->proposals[task.proposal + i] = draft;
      });
  if (lane_index() == 0)
    progress.proposed = state.mailbox->rounds[blockIdx.x].proposal.count = count;
}

}  // namespace

void extend_corpus(const Queue& queue, const Corpus& corpus, std::span<const TokenId> answers) {
  const auto count = static_cast<int>(std::min<size_t>(answers.size(), corpus.capacity));
  const int blocks = ceil_div(count, kThreads);
  launch<append_kernel>(queue.serial(), {dim3(blocks), kThreads}, corpus,
                        answers.last(count).data(), count);
  launch<index_kernel>(queue.serial(), {dim3(blocks, Corpus::kOrders), kThreads}, corpus, count);
}

void look_up_drafts(const Queue& queue, const Lookup& lookup, const Corpus& corpus,
                    const State& state, int rounds) {
  launch<lookup_kernel>(queue, {dim3(rounds), kThreads}, lookup, corpus, state);
}

}  // namespace quire::cuda
