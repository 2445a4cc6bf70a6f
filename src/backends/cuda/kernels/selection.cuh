#pragma once

// Searches by a whole block through one row of scores, without sorting it. Weights are integers, so
// no result depends on the order in which threads add them up.

#include "backends/cuda/kernels/numeric.cuh"

namespace quire::cuda {

// As many warps as lanes, so that one warp can combine the results of all.
inline constexpr int kSelectionThreads = kWarp * kWarp;

using Mass = unsigned long long;

// A row whose NaNs read as minus infinity, and whose zeros all have one sign.
struct Scores {
  const float* data;
  int count;

  __device__ static float clean(float score) { return fmaxf(score, -INFINITY) + 0.0F; }
  __device__ float operator[](int id) const { return clean(data[id]); }

  // Calls visit(id, score) for [first, end), shared among kTeam threads. `first` is a multiple
  // of 4.
  template <int kTeam, typename Visit>
  __device__ void each_in(int first, int end, Visit visit) const {
    constexpr int kLoads = 4;
    for (int base = first + threadIdx.x % kTeam * 4; base < end; base += kLoads * kTeam * 4) {
      float4 loaded[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int id = base + i * kTeam * 4;
        loaded[i] = *reinterpret_cast<const float4*>(data + (id < end ? id : base));
      }
#pragma unroll
      for (int i = 0; i < kLoads * 4; ++i) {
        const int id = base + i / 4 * kTeam * 4 + i % 4;
        if (id < end) visit(id, clean((&loaded[i / 4].x)[i % 4]));
      }
    }
  }

  template <typename Visit>
  __device__ void each(Visit visit) const {
    each_in<kSelectionThreads>(0, count, visit);
  }
};

// An integer that orders as the score does.
__device__ inline uint32_t order_of(float score) {
  const uint32_t bits = __float_as_uint(score);
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000U;
}

// Gives each lane the value that the warp of its number passed.
template <typename Value>
__device__ Value exchange(Value value) {
  __shared__ Value values[kWarp];
  __syncthreads();
  if (lane_index() == kWarp - 1) values[warp_index()] = value;
  __syncthreads();
  return values[lane_index()];
}

template <typename Value>
__device__ Value block_sum(Value value) {
  return warp_sum(exchange(warp_sum(value)));
}

template <typename Value>
__device__ Value block_max(Value value) {
  return warp_max(exchange(warp_max(value)));
}

// The lowest id among equals.
__device__ inline int find_best(Scores scores) {
  float best = -INFINITY;
  int best_id = 0;
  scores.each([&](int id, float score) {
    if (score > best) {
      best = score;
      best_id = id;
    }
  });
  return ~static_cast<uint32_t>(block_max(Mass{order_of(best)} << 32 | ~uint32_t(best_id)));
}

// The sum over this lane and those before it.
__device__ inline Mass warp_running_sum(Mass mass) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const Mass earlier = __shfl_up_sync(kAllLanes, mass, distance);
    if (lane_index() >= distance) mass += earlier;
  }
  return mass;
}

struct Scan {
  Mass before;  // Of the threads before this one.
  Mass total;
};

__device__ inline Scan block_scan(Mass mass) {
  const Mass in_warp = warp_running_sum(mass);
  const Mass of_warp = exchange(in_warp);
  const Mass through_warp = warp_running_sum(of_warp);
  return {__shfl_sync(kAllLanes, through_warp - of_warp, warp_index()) + in_warp - mass,
          __shfl_sync(kAllLanes, through_warp, kWarp - 1)};
}

// Tells all threads the value of the one that `has` it.
template <typename Value>
__device__ Value announce(bool has, Value value) {
  __shared__ Value announced;
  __syncthreads();
  if (has) announced = value;
  __syncthreads();
  return announced;
}

// Sums of weights by one digit of a key. Shared memory adds 32 bits much faster than 64.
struct Histogram {
  static constexpr int kDigitBits = 11;
  static constexpr uint32_t kLastDigit = (1 << kDigitBits) - 1;

  uint32_t low[kLastDigit + 1];
  uint32_t high[kLastDigit + 1];

  __device__ void add(uint32_t digit, uint32_t weight) {
    if (weight != 0 && atomicAdd(&low[digit], weight) > ~weight) atomicAdd(&high[digit], 1U);
  }

  __device__ Mass operator[](uint32_t digit) const { return Mass{high[digit]} << 32 | low[digit]; }
};

struct Threshold {
  uint32_t key;
  Mass needed;  // Of the scores with just this key.
};

// The largest key such that the scores with that key or a larger one weigh `goal_of(total weight)`,
// which lies in [1, total weight]. It is found a digit at a time.
template <typename KeyOf, typename WeightOf, typename GoalOf>
__device__ Threshold find_threshold(Scores scores, Histogram& histogram, KeyOf key_of,
                                    WeightOf weight_of, GoalOf goal_of) {
  const uint32_t upper = Histogram::kLastDigit - 2 * threadIdx.x;  // Each thread has two digits.
  Threshold found{0, 0};
  uint32_t known = 0;
#pragma unroll 1
  for (int shift = 32; shift > 0;) {
    shift = max(shift - Histogram::kDigitBits, 0);
    histogram.low[upper] = histogram.low[upper - 1] = 0;
    histogram.high[upper] = histogram.high[upper - 1] = 0;
    __syncthreads();
    scores.each([&](int, float score) {
      const uint32_t key = key_of(score);
      if ((key & known) != found.key) return;
      histogram.add(key >> shift & Histogram::kLastDigit, weight_of(score));
    });
    __syncthreads();

    const Mass first = histogram[upper];
    const Mass both = first + histogram[upper - 1];
    const Scan scan = block_scan(both);
    const Mass goal = known == 0 ? goal_of(scan.total) : found.needed;
    const Mass needed = goal - scan.before;
    found = announce(scan.before < goal && needed <= both,
                     needed <= first ? Threshold{found.key | upper << shift, needed}
                                     : Threshold{found.key | (upper - 1) << shift, needed - first});
    known = ~0U << shift;
  }
  return found;
}

// The first id at which the running weight exceeds `mark_of(total weight)`, which is below the
// total. Each warp weighs a stretch, and then all threads share the stretch that holds the mark.
template <typename WeightOf, typename MarkOf>
__device__ int find_crossing(Scores scores, WeightOf weight_of, MarkOf mark_of) {
  const int stretch = round_up(ceil_div(scores.count, kWarp), 4);
  Mass mass = 0;
  scores.each_in<kWarp>(warp_index() * stretch, min((warp_index() + 1) * stretch, scores.count),
                        [&](int, float score) { mass += weight_of(score); });
  const Mass of_stretch = exchange(warp_sum(mass));
  const Mass through = warp_running_sum(of_stretch);
  Mass mark = mark_of(__shfl_sync(kAllLanes, through, kWarp - 1));
  const int chosen = __popc(__ballot_sync(kAllLanes, through <= mark));
  mark -= __shfl_sync(kAllLanes, through - of_stretch, chosen);

  const int share = ceil_div(stretch, kSelectionThreads);
  const int first = chosen * stretch + threadIdx.x * share;
  const int end = min(first + share, min((chosen + 1) * stretch, scores.count));
  mass = 0;
  for (int id = first; id < end; ++id) mass += weight_of(scores[id]);
  Mass running = block_scan(mass).before;
  const bool has = running <= mark && mark < running + mass;
  int id = first;
  while (has && (running += weight_of(scores[id])) <= mark) ++id;
  return announce(has, id);
}

}  // namespace quire::cuda
