#pragma once

// What the recurrent kernels share.

#include "backends/cuda/kernels/activations.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/recurrent.h"
#include "program/ops.h"

namespace quire::cuda {

// One span's state of one op. No other kernel of the step touches
// it, so it may be read before the previous one ends.
class SpanState {
 public:
  __device__ SpanState(const StateMemory& memory, const Rows& rows, const SpanPlace& span)
      : memory_(memory),
        before_(span.position > 0 ? rows.pages_of(span.row, memory.first_table + span.state.from)
                                  : nullptr),
        after_(rows.pages_of(span.row, memory.first_table + span.state.to)) {}

  // Null if the state is zero.
  __device__ const float* before(int index) const {
    return before_ != nullptr ? at(before_, index) : nullptr;
  }
  __device__ float* after(int index) const { return at(after_, index); }

  template <typename Vector>
  __device__ static Vector read(const float* floats, int index = 0) {
    return floats != nullptr ? *reinterpret_cast<const Vector*>(floats + index) : Vector{};
  }

 private:
  __device__ float* at(const PageId* pages, unsigned index) const {
    index += memory_.first;
    const unsigned unit = index / memory_.unit_floats;
    const int64_t place =
        int64_t{unit % memory_.units} * memory_.pages + raw(pages[unit / memory_.units]);
    return memory_.cache + place * memory_.unit_floats + index % memory_.unit_floats;
  }

  const StateMemory& memory_;
  const PageId* before_;
  const PageId* after_;
};

// Chunks are numbered so that a span's follow each other. Some numbers are left unused.
__device__ inline int first_chunk(const State& state, int span) {
  return state.spans[span].token / kScanTokens + span;
}

struct Chunk {
  SpanPlace span;
  int first;  // Counted from the span's first token.

  // By whole warps.
  __device__ Chunk(const State& state, int spans, int number) {
    int begun = 0;
#pragma unroll 4
    for (int i = lane_index(); i < spans; i += kWarp)
      begun += first_chunk(state, i) <= number ? 1 : 0;
    const int index = __reduce_add_sync(kAllLanes, begun) - 1;
    span = state.spans[index];
    first = (number - first_chunk(state, index)) * kScanTokens;
  }

  // 0 or less if the number is unused.
  __device__ int length() const { return min(kScanTokens, span.length - first); }
};

// One head's inputs and outputs, by the step's tokens.
template <typename T>
class ScanHead {
 public:
  struct Gate {
    float log_decay;
    float strength;
  };

  __device__ ScanHead(const ScanArgs& args, int head)
      : args_(args),
        head_(head),
        key_head_(head / (args.heads / args.key_heads)),
        rate_(expf(args.log_rate[head])),
        bias_(args.step_bias[head]),
        skip_(args.skip != nullptr ? args.skip[head] : 0) {}

  __device__ float skip() const { return skip_; }
  __device__ const T* query(int token) const { return row(token) + key_head_ * args_.key_dim; }
  __device__ const T* key(int token) const {
    return query(token) + args_.key_heads * args_.key_dim;
  }
  __device__ const T* value(int token) const {
    return row(token) + 2 * args_.key_heads * args_.key_dim + head_ * args_.value_dim;
  }
  __device__ T* out(int token) const {
    return static_cast<T*>(args_.out) + (int64_t{token} * args_.heads + head_) * args_.value_dim;
  }

  __device__ int state_index(int value) const {
    return (head_ * args_.value_dim + value) * args_.key_dim;
  }

  __device__ Gate gate(int token) const {
    const T* a = static_cast<const T*>(args_.gates) + int64_t{token} * pitch_of(args_.gates_width) +
                 args_.gates_width - args_.heads + head_;
    const float x = static_cast<float>(*a) + bias_;
    const float step =
        fminf(fmaxf(fmaxf(x, 0) + log1pf(expf(-fabsf(x))), args_.least_step), args_.most_step);
    return {-rate_ * step, args_.delta ? sigmoid(static_cast<float>(a[-args_.heads])) : step};
  }

  // What gives a key, or a query, with this squared length the length that the rule wants.
  __device__ float key_factor(float squares) const {
    return args_.delta ? rsqrtf(squares + op::Scan::kLengthEpsilon) : 1;
  }
  __device__ float query_factor(float squares) const {
    return args_.delta ? key_factor(squares) * rsqrtf(args_.key_dim) : 1;
  }

 private:
  __device__ const T* row(int token) const {
    return static_cast<const T*>(args_.qkv) + int64_t{token} * args_.qkv_width();
  }

  const ScanArgs& args_;
  int head_;
  int key_head_;
  float rate_;
  float bias_;
  float skip_;
};

}  // namespace quire::cuda
