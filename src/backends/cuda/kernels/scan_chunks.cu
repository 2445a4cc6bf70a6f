// The recurrence in chunks (Yang and others, Gated Delta Networks, 2025; Dao and Gu, 2024). For a
// chunk that starts from the state S, and has a row of Q, K and V for each token:
//   R = V - recall * (K S)        Y = read * (Q S) + mixing R        S' = decay * S + K^T (writing
//   R)
// Only these products depend on S. One kernel works out the factors of all chunks at once. In the
// next, a warp keeps 16 columns of S in its accumulators and goes through a span's chunks.

#include "backends/cuda/kernels/heads.cuh"
#include "backends/cuda/kernels/recurrent.cuh"
#include "backends/cuda/kernels/softmax.cuh"

namespace quire::cuda {
namespace {

constexpr int kTokens = kScanTokens;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kBlockValues = 16 * kWarps;
constexpr int kStages = 3;

template <typename T>
struct alignas(16) Factors {
  T mixing[kTokens][kTokens];
  T writing[kTokens][kTokens];
  float recall[kTokens];
  float read[kTokens];
  float decay;
};
static_assert(sizeof(Factors<uint16_t>) == kChunkBytes);

using Square = float[kTokens][kTokens + 1];

struct Workspace {
  Square key_key;
  Square query_key;
  Square query_query;
  float log_decay[kTokens];  // From the start of the chunk.
  float strength[kTokens];
  float key_factor[kTokens];
  float query_factor[kTokens];
};

// The products of the chunk's tokens with each other.
template <typename T>
__device__ void pair_tokens(const ScanArgs& args, const ScanHead<T>& head, int first, int length,
                            Workspace& space) {
  float sums[3][8] = {};
  for (int start = 0; start < args.key_dim; start += 16) {
    Fragments q{};
    Fragments k{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = lane_index() / 4 + i % 2 * 8;
      const int column = start + lane_index() % 4 * 2 + i / 2 * 8;
      if (row >= length || column >= args.key_dim) continue;
      q.at[i] = *reinterpret_cast<const uint32_t*>(head.query(first + row) + column);
      k.at[i] = *reinterpret_cast<const uint32_t*>(head.key(first + row) + column);
    }
    const auto right = [](const Fragments& f) {
      return Fragments{{f.at[0], f.at[2], f.at[1], f.at[3]}};
    };
    multiply_both<T>(sums[0], k, right(k));
    multiply_both<T>(sums[1], q, right(k));
    multiply_both<T>(sums[2], q, right(q));
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = 8 * half_of(i) + lane_index() / 4;
    space.key_key[row][column_of(i)] = sums[0][i];
    space.query_key[row][column_of(i)] = sums[1][i];
    space.query_query[row][column_of(i)] = sums[2][i];
  }
  __syncwarp();
}

// Gives each pair its lengths and the decay between its tokens. Tokens past the end change nothing.
template <typename T>
__device__ void weigh_pairs(const ScanHead<T>& head, int first, int length, Workspace& space) {
  const int token = lane_index();
  auto [log_decay, strength] =
      token < length ? head.gate(first + token) : typename ScanHead<T>::Gate{};
#pragma unroll
  for (int distance = 1; distance < kTokens; distance *= 2) {
    const float earlier = __shfl_up_sync(kAllLanes, log_decay, distance);
    if (token >= distance) log_decay += earlier;
  }
  if (token < kTokens) {
    space.log_decay[token] = log_decay;
    space.strength[token] = strength;
    space.key_factor[token] = head.key_factor(space.key_key[token][token]);
    space.query_factor[token] = head.query_factor(space.query_query[token][token]);
  }
  __syncwarp();
  for (int i = lane_index(); i < kTokens * kTokens; i += kWarp) {
    const int t = i / kTokens;
    const int s = i % kTokens;
    if (s > t) continue;
    const float factor = __expf(space.log_decay[t] - space.log_decay[s]) * space.key_factor[s];
    space.key_key[t][s] *= factor * space.key_factor[t];
    space.query_key[t][s] *= factor * space.query_factor[t];
  }
  __syncwarp();
}

// A warp takes one head of one chunk.
template <typename T>
__global__ __launch_bounds__(kThreads) void factors_kernel(const __grid_constant__ ScanArgs args,
                                                           State state, int spans,
                                                           Factors<T>* all) {
  __shared__ Workspace spaces[kWarps];
  release_next();
  const Chunk chunk(state, spans, blockIdx.x);
  const int index = blockIdx.y * kWarps + warp_index();
  await_previous();
  if (!chunk.span.in_chunks || chunk.length() <= 0 || index >= args.heads) return;
  const ScanHead<T> head(args, index);
  Workspace& space = spaces[warp_index()];
  pair_tokens(args, head, chunk.span.token + chunk.first, chunk.length(), space);
  weigh_pairs(head, chunk.span.token + chunk.first, chunk.length(), space);

  // Lane j finds, by forward substitution, what row j of R adds to each token's update.
  const int j = lane_index();
  if (j >= kTokens) return;
  Factors<T>& factors = all[int64_t{blockIdx.x} * args.heads + index];
  float updates[kTokens];
#pragma unroll
  for (int t = 0; t < kTokens; ++t) {
    float update = t == j ? 1 : 0;
#pragma unroll
    for (int s = 0; s < t; ++s) update -= args.delta ? space.key_key[t][s] * updates[s] : 0;
    updates[t] = space.strength[t] * update;
    float mixed = t == j ? head.skip() : 0;
#pragma unroll
    for (int s = 0; s <= t; ++s) mixed += space.query_key[t][s] * updates[s];
    factors.mixing[t][j] = static_cast<T>(mixed);
    factors.writing[t][j] =
        static_cast<T>(__expf(space.log_decay[kTokens - 1] - space.log_decay[t]) *
                       space.key_factor[t] * updates[t]);
  }
  const float decay = expf(space.log_decay[j]);
  factors.recall[j] = decay * space.key_factor[j];
  factors.read[j] = decay * space.query_factor[j];
  if (j == kTokens - 1) factors.decay = decay;
}

template <typename T>
struct Stage {
  PaddedHeads<T, kTokens, kMaxScanKeys> queries;
  PaddedHeads<T, kTokens, kMaxScanKeys> keys;
  PaddedHeads<T, kTokens, kBlockValues> values;
  Factors<T> factors;
};

// Zeros stand in for what lies outside the span or the head.
template <typename T>
__device__ void fetch(const ScanArgs& args, const ScanHead<T>& head, int first, int length,
                      const Factors<T>* factors, Stage<T>& stage) {
  constexpr int kLanes = kThreads / kTokens;
  const int row = threadIdx.x / kLanes;
  const int token = first + min(row, length - 1);
  const auto copy = [&](T* to, const T* from, int columns, int size) {
    for (int column = threadIdx.x % kLanes * kPack; column < columns; column += kLanes * kPack) {
      copy_async(to + column, from + (column < size ? column : 0), row < length && column < size);
    }
  };
  const int first_value = blockIdx.x * kBlockValues;
  copy(stage.queries.at(row, 0), head.query(token), kMaxScanKeys, args.key_dim);
  copy(stage.keys.at(row, 0), head.key(token), kMaxScanKeys, args.key_dim);
  copy(stage.values.at(row, 0), head.value(token) + first_value, kBlockValues,
       args.value_dim - first_value);
  if (threadIdx.x < sizeof(Factors<T>) / sizeof(uint4)) {
    copy_async(reinterpret_cast<uint4*>(&stage.factors) + threadIdx.x,
               reinterpret_cast<const uint4*>(factors) + threadIdx.x);
  }
}

// All is transposed here: a row of the warp's sums is an element of the value.
template <typename T>
__device__ void advance(bool delta, Stage<T>& stage, float (&held)[kMaxScanKeys / 2],
                        float (&results)[8]) {
  const int lane = lane_index();
  const int token = lane % 8 + lane / 16 * 8;
  const int offset = lane / 8 % 2 * 8;
  float recalled[8] = {};
#pragma unroll
  for (int column = 0; column < kMaxScanKeys; column += 16) {
    const Fragments state = as_fragments<T>(held + column / 2);
    if (delta)
      multiply_both<T>(recalled, state, load_fragments(stage.keys.at(token, column + offset)));
    multiply_both<T>(results, state, load_fragments(stage.queries.at(token, column + offset)));
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float value =
        *stage.values.at(column_of(i), 16 * warp_index() + 8 * half_of(i) + lane / 4);
    recalled[i] = value - stage.factors.recall[column_of(i)] * recalled[i];
    results[i] *= stage.factors.read[column_of(i)];
  }
  const Fragments rests = as_fragments<T>(recalled);
  float written[8] = {};
  multiply_both<T>(written, rests, load_fragments(&stage.factors.writing[token][offset]));
  multiply_both<T>(results, rests, load_fragments(&stage.factors.mixing[token][offset]));
  const float decay = stage.factors.decay;
#pragma unroll
  for (float& sum : held) sum *= decay;
  const Fragments updates = as_fragments<T>(written);
#pragma unroll
  for (int column = 0; column < kMaxScanKeys; column += 16) {
    multiply_both<T>(held + column / 2, updates,
                     load_transposed_fragments(stage.keys.at(lane % 16, column + lane / 16 * 8)));
  }
}

template <typename T>
__global__ __launch_bounds__(kThreads) void chunks_kernel(const __grid_constant__ ScanArgs args,
                                                          State state, const Factors<T>* factors) {
  release_next();
  const SpanPlace span = state.spans[blockIdx.z];
  if (!span.in_chunks) return await_previous();
  const ScanHead<T> head(args, blockIdx.y);
  const SpanState memory(args.memory, state.rows, span);
  const auto element_of = [&](int i) {
    return blockIdx.x * kBlockValues + 16 * warp_index() + 8 * half_of(i) + lane_index() / 4;
  };
  float held[kMaxScanKeys / 2] = {};
  // `place_of` gives the floats for an element, and `visit` takes a pair of them with its sums.
  const auto each_pair = [&](auto place_of, auto visit) {
#pragma unroll
    for (int first = 0; first < 4; first += 2) {
      if (element_of(first) >= args.value_dim) continue;
      auto* floats = place_of(head.state_index(element_of(first)));
#pragma unroll
      for (int i = first; i < kMaxScanKeys / 2; i += 4) {
        if (floats != nullptr && column_of(i) < args.key_dim)
          visit(floats + column_of(i), held[i], held[i + 1]);
      }
    }
  };
  each_pair([&](int index) { return memory.before(index); },
            [](const float* pair, float& x, float& y) {
              const float2 both = SpanState::read<float2>(pair);
              x = both.x;
              y = both.y;
            });

  await_previous();
  Stage<T>* ring = dynamic_shared<Stage<T>>();
  factors += int64_t{first_chunk(state, blockIdx.z)} * args.heads + blockIdx.y;
  const auto request = [&](int chunk) {
    const int first = chunk * kTokens;
    if (first < span.length)
      fetch(args, head, span.token + first, span.length - first, factors + chunk * args.heads,
            ring[chunk % kStages]);
    commit_copies();
  };
  for (int chunk = 0; chunk < kStages - 1; ++chunk) request(chunk);
  for (int chunk = 0; chunk * kTokens < span.length; ++chunk) {
    await_copies<kStages - 2>();
    __syncthreads();
    request(chunk + kStages - 1);
    float results[8] = {};
    advance(args.delta, ring[chunk % kStages], held, results);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int token = chunk * kTokens + column_of(i);
      if (token < span.length && element_of(i) < args.value_dim)
        head.out(span.token + token)[element_of(i)] = static_cast<T>(results[i]);
    }
  }
  each_pair([&](int index) { return memory.after(index); },
            [](float* pair, float x, float y) { *reinterpret_cast<float2*>(pair) = {x, y}; });
}

}  // namespace

void scan_chunks(const Queue& queue, const ScanArgs& args, const State& state, int tokens,
                 int spans, void* scratch) {
  with_type(queue, [&]<typename T>() {
    auto* factors = static_cast<Factors<T>*>(scratch);
    const dim3 chunks(most_chunks(tokens, spans), ceil_div(args.heads, kWarps));
    launch<factors_kernel<T>>(queue, {chunks, kThreads}, args, state, spans, factors);
    const dim3 heads(ceil_div(args.value_dim, kBlockValues), args.heads, spans);
    launch<chunks_kernel<T>>(queue, {heads, kThreads, kStages * sizeof(Stage<T>)}, args, state,
                             factors);
  });
}

}  // namespace quire::cuda
