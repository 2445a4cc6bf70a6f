// The steps of program/sampling.h. A block takes one output at a time.

#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/sampler.h"
#include "backends/cuda/kernels/selection.cuh"
#include "program/mask.h"

namespace quire::cuda {
namespace {

__device__ __noinline__ Threshold find_kth_largest(Scores scores, Histogram& histogram, int k) {
  return find_threshold(
      scores, histogram, [](float score) { return order_of(score); }, [](float) { return 1U; },
      [&](Mass) { return static_cast<Mass>(k); });
}

// `counts` marks a token of the prompt with 1, and adds 2 for each time that it was output.
__device__ void penalize(float* scores, uint32_t* counts, const TokenId* tokens, int length,
                         const RowSettings& settings) {
  for (int i = threadIdx.x; i < length; i += kSelectionThreads) {
    if (i < settings.prompt_length) {
      atomicOr(&counts[raw(tokens[i])], 1U);
    } else {
      atomicAdd(&counts[raw(tokens[i])], 2U);
    }
  }
  __syncthreads();
  const Sampling& sampling = settings.sampling;
  for (int i = threadIdx.x; i < length; i += kSelectionThreads) {
    const uint32_t count = atomicExch(&counts[raw(tokens[i])], 0U);
    if (count == 0) continue;  // Another thread has this token.
    float score = scores[raw(tokens[i])];
    score = score > 0 ? score / sampling.repetition_penalty : score * sampling.repetition_penalty;
    score -= sampling.frequency_penalty * static_cast<float>(count / 2);
    scores[raw(tokens[i])] = count > 1 ? score - sampling.presence_penalty : score;
  }
}

// The mask, if there is one, is in host memory. So a warp reads a word to a lane, and shares them
// out.
__device__ void copy_allowed(Scores logits, const uint32_t* mask, float* scores) {
  constexpr int kLoads = 8;
  const int lane = lane_index();
  const int words = mask_words(logits.count);
  for (int first = warp_index() * kWarp; first < words; first += kSelectionThreads) {
    const uint32_t word = mask != nullptr && first + lane < words ? mask[first + lane] : ~0U;
    const auto id_of = [&](int load) { return first * 32 + (load * kWarp + lane) * 4; };
    float4 loaded[kLoads] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (id_of(i) < logits.count)
        loaded[i] = *reinterpret_cast<const float4*>(logits.data + id_of(i));
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const uint32_t bits = __shfl_sync(kAllLanes, word, 4 * i + lane / 8) >> lane % 8 * 4;
      const auto kept = [&](int bit, float logit) {
        return (bits >> bit & 1) != 0 ? Scores::clean(logit) : -INFINITY;
      };
      if (id_of(i) >= logits.count) continue;
      *reinterpret_cast<float4*>(scores + id_of(i)) = {kept(0, loaded[i].x), kept(1, loaded[i].y),
                                                       kept(2, loaded[i].z), kept(3, loaded[i].w)};
    }
  }
}

__device__ __noinline__ void weigh_rivals(float* scores, int first, int count) {
  const Scores before{scores, first};
  const float best = before[find_best(before)];
  float odds = 0;
  for (int id = first + threadIdx.x; id < count; id += kSelectionThreads)
    odds += expf(scores[id] - best);
  if (!(block_sum(odds) > 1)) return;
  for (int id = threadIdx.x; id < first; id += kSelectionThreads) scores[id] = -INFINITY;
  __syncthreads();
}

// The logits after the mask, biases and penalties. They are copied only if something changes them.
__device__ Scores adjust(Scores logits, const SamplerArgs& args, const State& state,
                         const OutputTask& task, const RowSettings& settings) {
  const bool masked = task.mask != Span::kNoMask;
  if (!masked && task.biases.count == 0 && !settings.sampling.has_penalties() &&
      settings.sampling.rivals == 0)
    return logits;
  const int64_t offset = int64_t{blockIdx.x} * pitch_of(args.vocab_size);
  float* scores = args.adjusted + offset;
  const int64_t mask_offset = int64_t{task.mask} * mask_words(logits.count);
  copy_allowed(logits, masked ? state.mailbox->masks + mask_offset : nullptr, scores);
  __syncthreads();
  for (int i = threadIdx.x; i < task.biases.count; i += kSelectionThreads) {
    const TokenBias bias = state.mailbox->biases[task.biases.first + i];
    scores[raw(bias.token)] += bias.bias;
  }
  if (settings.sampling.has_penalties()) {
    penalize(scores, args.counts + offset, state.rows.tokens_of(task.row), task.position, settings);
  }
  __syncthreads();
  if (settings.sampling.rivals > 0) weigh_rivals(scores, settings.sampling.rivals, logits.count);
  return {scores, logits.count};
}

// The tokens that the filters have kept so far, with probabilities in fixed point.
struct Distribution {
  static constexpr float kTopWeight = 0x1p31F;

  float top;
  float scale;
  float min_p;
  uint32_t min_order = 0;
  uint32_t min_closeness = 0;

  // How many halvings a token's probability is below the top one.
  __device__ float distance(float score) const {
    return score == top ? 0 : __fmul_rn(top - score, scale);
  }

  // Orders as the score does, but spreads evenly over a histogram. Zero where weights are.
  __device__ uint32_t closeness(float score) const {
    return ~__float2uint_rz(distance(score) * 0x1p27F);
  }

  __device__ float share(float score) const { return fast_exp2(-distance(score)); }

  __device__ bool keeps(float score) const {
    return share(score) >= min_p && order_of(score) >= min_order &&
           closeness(score) >= min_closeness;
  }

  __device__ uint32_t weight(float score) const {
    return keeps(score) ? __float2uint_rn(share(score) * kTopWeight) : 0;
  }
};

// Sets `kept` unless the draw is greedy.
__device__ int draw(Scores scores, Histogram& histogram, const Sampling& sampling, int position,
                    Distribution& kept) {
  const int best = find_best(scores);
  if (sampling.temperature == 0) return best;

  kept = {scores[best], kLog2E / sampling.temperature, fminf(sampling.min_p, 1)};
  const auto weight_of = [&](float score) { return kept.weight(score); };
  if (sampling.top_k > 0 && sampling.top_k < scores.count) {
    kept.min_order = find_kth_largest(scores, histogram, sampling.top_k).key;
  }
  if (sampling.top_p < 1) {
    const auto closeness_of = [&](float score) { return kept.closeness(score); };
    const auto goal_of = [&](Mass total) {
      return max(__double2ull_ru(static_cast<double>(total) * sampling.top_p), Mass{1});
    };
    kept.min_closeness = find_threshold(scores, histogram, closeness_of, weight_of, goal_of).key;
  }
  return find_crossing(scores, weight_of, [&](Mass total) {
    return min(static_cast<Mass>(uniform_draw(sampling.seed, position) * total), total - 1);
  });
}

// `out` may be where the scores are.
__device__ Scores process(Scores scores, const Distribution& kept, float temperature, float* out) {
  if (temperature == 0) return scores;
  __syncthreads();
  scores.each(
      [&](int id, float score) { out[id] = kept.keeps(score) ? score / temperature : -INFINITY; });
  __syncthreads();
  return {out, scores.count};
}

__device__ Verdict report(Scores logits, TokenId token) {
  const float logit = logits[raw(token)];
  const float top = logits[find_best(logits)];
  float total = 0;
  int larger = 0;
  logits.each([&](int, float other) {
    total += fast_exp2((other - top) * kLog2E);
    larger += other > logit ? 1 : 0;
  });
  return {token, 1 + block_sum(larger), logit, top, logf(block_sum(total))};
}

// The `count` most likely tokens. Of those that tie for the last place, the lowest ids get in.
__device__ void list_candidates(Scores logits, Histogram& histogram, int count, Candidate* out) {
  __shared__ int listed;
  const Threshold last = find_kth_largest(logits, histogram, count);
  if (threadIdx.x == 0) listed = 0;
  const int last_id = find_crossing(
      logits, [&](float logit) { return order_of(logit) == last.key ? 1U : 0U; },
      [&](Mass) { return last.needed - 1; });
  logits.each([&](int id, float logit) {
    if (order_of(logit) > last.key || (order_of(logit) == last.key && id <= last_id)) {
      out[atomicAdd(&listed, 1)] = {TokenId{id}, logit};
    }
  });
}

__global__ __launch_bounds__(kSelectionThreads) void sample_kernel(SamplerArgs args, State state,
                                                                   int outputs, Tasks tasks) {
  __shared__ Histogram histogram;
  await_previous();
  for (int output = blockIdx.x; output < outputs; output += gridDim.x) {
    const OutputTask task = state.tasks[output];
    if (task.row == kNoRow) return;
    if ((task.mask != Span::kNoMask) != (tasks == Tasks::masked)) continue;
    Scores logits{args.logits + int64_t{output} * pitch_of(args.vocab_size), args.vocab_size};
    TokenId* place = state.rows.tokens_of(task.row) + task.position;

    Verdict verdict{};
    if (task.draws) {
      const RowSettings settings = state.rows.settings[raw(task.row)];
      const Scores scores = adjust(logits, args, state, task, settings);
      Distribution kept{};
      verdict.token = TokenId{draw(scores, histogram, settings.sampling, task.position, kept)};
      if (task.processed) {
        logits = process(scores, kept, settings.sampling.temperature,
                         args.adjusted + int64_t{blockIdx.x} * pitch_of(args.vocab_size));
      }
      if (threadIdx.x == 0) state.drawn[output] = verdict.token;
      if (threadIdx.x == 0 && !task.is_doubtful) *place = verdict.token;
    } else {
      verdict.token = *place;
    }
    if (task.reports) verdict = report(logits, verdict.token);
    if (task.as_logits) verdict.top_logit = verdict.log_total = 0;
    if (threadIdx.x == 0) state.mailbox->verdicts[output] = verdict;
    if (task.candidates.count > 0) {
      list_candidates(logits, histogram, task.candidates.count,
                      state.mailbox->candidates + task.candidates.first);
    }
    __syncthreads();
  }
}

}  // namespace

void sample(const Queue& queue, const SamplerArgs& args, const State& state, int outputs,
            Tasks tasks) {
  const dim3 blocks(min(outputs, args.blocks));
  launch<sample_kernel>(queue, {blocks, kSelectionThreads}, args, state, outputs, tasks);
}

}  // namespace quire::cuda
