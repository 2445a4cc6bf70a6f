#pragma once

// Attention over one head of the cache, as one thread computes it.

#include <algorithm>
#include <vector>

#include "backends/cpu/narrow_strips.h"
#include "backends/cpu/rotations.h"
#include "backends/cpu/rows.h"

namespace quire::cpu {

// An Attention with its weights and values looked up.
struct AttentionJob {
  Matrix qkv;
  int heads;
  const Cache* cache;
  CacheId layer;
  CacheSpec spec;
  RowNorm query_norm;
  RowNorm key_norm;
  const Rotations* rotations;  // May be null.
  float scale;
  Matrix out;
  Matrix latent;  // Its data may be null.
  bool stores = true;
  RowNorm value_norm;
  float cap = 0;
  const float* sinks = nullptr;
  bool causal = true;
  bool in_windows = false;
  const Batch::Token* tokens = nullptr;  // Those of the batch, which the runner fills in.

  // The positions that a token of the batch sees. Neither bound falls along a span.
  int first_seen(int token) const {
    return in_windows ? tokens[token].mark.sees_from
                      : first_visible(tokens[token].position, spec.window);
  }
  int end_seen(int token, int span_end) const {
    if (in_windows) return tokens[token].mark.sees_until;
    return causal ? std::max(tokens[token].position + 1, tokens[token].mark.sees_until) : span_end;
  }

  int group_size() const { return heads / spec.heads; }
  float key_scale() const { return spec.quantization ? spec.quantization->key_scale : 1; }
  float value_scale() const { return spec.quantization ? spec.quantization->value_scale : 1; }
};

// Consecutive tokens of a sequence, with all the query heads that read one head of the cache.
// They make one row for each token and query head, in that order.
struct QueryGroup {
  Batch::Sequence tokens;
  int head;
  bool stored;  // Whether the tokens' keys and values are in the cache yet.
  // The positions that any of them sees.
  int first;
  int end;

  int first_block() const { return first / kBlock; }
  int end_block() const { return ceil_div(end, kBlock); }
  int blocks() const { return end_block() - first_block(); }
};

struct GroupBlock {
  const QueryGroup* group;
  int block;
};

// What a group's rows have gathered from some blocks.
class Attended {
 public:
  void resize(int rows, int head_dim);
  Softmax* softmax(int first_row) { return &softmax_[first_row]; }
  Matrix values(int first_row) { return {&values_[first_row * stride_], stride_, head_dim_}; }

  void merge(Attended& next_block, const Kernels& kernels);
  void write(const AttentionJob& job, const QueryGroup& group, const Kernels& kernels);

 private:
  int head_dim_ = 0;
  size_t stride_ = 0;
  std::vector<Softmax> softmax_;
  std::vector<float> values_;
};

// Aligned so that the copies of two threads share no cache line.
class alignas(kCacheLine) HeadAttention {
 public:
  explicit HeadAttention(const Kernels& kernels) : kernels_(kernels) {}

  // Puts the group's keys and values into the cache.
  void store(const AttentionJob& job, const QueryGroup& group);

  // `next` is what this thread will probably read afterwards.
  void attend_all(const AttentionJob& job, const QueryGroup& group, GroupBlock next);
  void attend_one(const AttentionJob& job, GroupBlock block, GroupBlock next, Attended& out);

 private:
  struct alignas(kCacheLine) Line {
    std::byte bytes[kCacheLine];
  };

  // The result lasts until the next call.
  std::span<const float> transform(const AttentionJob& job, int token, std::span<const float> head,
                                   HeadTransform steps);
  void pack_queries(const AttentionJob& job, const QueryGroup& group);
  void attend(const AttentionJob& job, GroupBlock block, GroupBlock next, Attended& out);
  std::byte* query_tile(const AttentionJob& job, int first_row);

  const Kernels& kernels_;
  std::vector<float> head_;
  std::vector<float> value_;
  std::vector<Line> queries_;
  WidenedStrips widened_;
  Attended total_;
  Attended latest_;
};

}  // namespace quire::cpu
