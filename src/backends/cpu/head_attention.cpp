#include "backends/cpu/head_attention.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace quire::cpu {
namespace {

// Strips outside what the group sees are stood in for, since kernels read a little too far.
Strips strips_of(const AttentionJob& job, GroupBlock where) {
  const QueryGroup& group = *where.group;
  Strips strips;
  for (int i = 0; i < std::ssize(strips); ++i) {
    const int position = std::max(where.block * kBlock + i * kStrip, group.first);
    strips[i] = position < group.end
                    ? job.cache->strip(job.layer, group.head, *group.tokens.row, position)
                    : strips[i - 1];
  }
  return strips;
}

std::span<float> head_of(const Matrix& matrix, int token, int head, size_t head_dim) {
  return matrix[token].subspan(head * head_dim, head_dim);
}

// A head's next token lies a whole row on, too far for the processor to foresee.
std::span<const float> read_head(const AttentionJob& job, int token, int head) {
  constexpr size_t kTokensAhead = 2;
  const std::span<const float> values = head_of(job.qkv, token, head, job.spec.head_dim);
  for (size_t i = 0; i < values.size(); i += kCacheLine / sizeof(float)) {
    request(&values[i] + kTokensAhead * job.qkv.stride);
  }
  return values;
}

}  // namespace

void Attended::resize(int rows, int head_dim) {
  head_dim_ = head_dim;
  stride_ = round_up(head_dim, kMaxColumns);
  softmax_.resize(rows);
  values_.resize(rows * stride_);
}

void Attended::merge(Attended& next_block, const Kernels& kernels) {
  for (int row = 0; row < std::ssize(softmax_); ++row) {
    Softmax& ours = softmax_[row];
    const Softmax theirs = next_block.softmax_[row];
    if (theirs.weight == 0) continue;  // The row sees nothing of the block.

    const bool overtaken = theirs.top_score > ours.top_score;
    const float shrink = std::exp(-std::abs(theirs.top_score - ours.top_score));
    const float our_factor = overtaken ? shrink : 1;
    const float their_factor = overtaken ? 1 : shrink;
    ours = {overtaken ? theirs.top_score : ours.top_score,
            ours.weight * our_factor + theirs.weight * their_factor};
    const std::span<float> sum = values(0)[row];
    kernels.blend(sum, our_factor, next_block.values(row).data, their_factor, sum.data());
  }
}

void Attended::write(const AttentionJob& job, const QueryGroup& group, const Kernels& kernels) {
  const int size = job.group_size();
  for (int row = 0; row < std::ssize(softmax_); ++row) {
    const int token = group.tokens.first_token + row / size;
    const int head = group.head * size + row % size;
    const auto [top_score, weight] = softmax_[row];
    const float sink = job.sinks != nullptr ? std::exp(job.sinks[head] - top_score) : 0;
    kernels.scale(values(0)[row], job.value_scale() / (weight + sink),
                  head_of(job.out, token, head, head_dim_).data());
  }
}

void HeadAttention::store(const AttentionJob& job, const QueryGroup& group) {
  const int key_head = job.heads + group.head;
  for (int i = 0; i < group.tokens.length; ++i) {
    const int token = group.tokens.first_token + i;
    const int position = group.tokens.position + i;
    const bool is_latent = job.spec.latent > 0;
    const std::span<const float> key = transform(
        job, token, is_latent ? job.latent[token] : read_head(job, token, key_head),
        {.norm = job.key_norm, .unnormed = size_t(job.spec.head_dim - job.spec.value_dim())});
    std::span<const float> value =
        is_latent ? key.last(job.spec.latent) : read_head(job, token, key_head + job.spec.heads);
    if (job.value_norm.scale != nullptr) {
      value_.resize(value.size());
      kernels_.normalize(value, job.value_norm, value_.data());
      value = value_;
    }
    std::byte* strip = job.cache->strip(job.layer, group.head, *group.tokens.row, position);
    if (job.spec.quantization) {
      store_narrow(*job.spec.quantization, kernels_.dtype, key, value, position % kStrip, strip);
    } else {
      kernels_.store_in_strip(key, value, position % kStrip, strip);
    }
  }
}

void HeadAttention::attend_all(const AttentionJob& job, const QueryGroup& group, GroupBlock next) {
  pack_queries(job, group);
  const int first = group.first_block();
  for (int block = first; block < group.end_block(); ++block) {
    const GroupBlock following =
        block + 1 < group.end_block() ? GroupBlock{&group, block + 1} : next;
    attend(job, {&group, block}, following, block == first ? total_ : latest_);
    if (block > first) total_.merge(latest_, kernels_);
  }
  total_.write(job, group, kernels_);
}

void HeadAttention::attend_one(const AttentionJob& job, GroupBlock block, GroupBlock next,
                               Attended& out) {
  pack_queries(job, *block.group);
  attend(job, block, next, out);
}

std::span<const float> HeadAttention::transform(const AttentionJob& job, int token,
                                                std::span<const float> head, HeadTransform steps) {
  if (job.rotations != nullptr) {
    steps.cosines = job.rotations->cosines(token);
    steps.sines = job.rotations->sines(token);
  } else if (steps.norm.scale == nullptr && steps.scale == 1) {
    return head;
  }
  head_.resize(job.spec.head_dim);
  kernels_.transform_head(head, steps, head_.data());
  return head_;
}

std::byte* HeadAttention::query_tile(const AttentionJob& job, int first_row) {
  return reinterpret_cast<std::byte*>(queries_.data()) +
         kernels_.operand_size * first_row * round_up(job.spec.head_dim, kChunk);
}

void HeadAttention::pack_queries(const AttentionJob& job, const QueryGroup& group) {
  const int size = job.group_size();
  const int all_rows = group.tokens.length * size;
  const int tiles = ceil_div(all_rows, kernels_.tile_rows);
  queries_.resize(kernels_.operand_size * all_rows * round_up(job.spec.head_dim, kChunk) /
                  sizeof(Line));
  for (int tile = 0; tile < tiles; ++tile) {
    const Share rows(all_rows, tiles, tile);
    for (int row = rows.first; row < rows.end; ++row) {
      const int token = group.tokens.first_token + row / size;
      const auto query =
          transform(job, token, read_head(job, token, group.head * size + row % size),
                    {.norm = job.query_norm, .scale = job.scale * job.key_scale()});
      kernels_.plain.pack_row(query, {}, row - rows.first, rows.size(),
                              query_tile(job, rows.first));
    }
  }
}

void HeadAttention::attend(const AttentionJob& job, GroupBlock block, GroupBlock next,
                           Attended& out) {
  const QueryGroup& group = *block.group;
  // Only the last block holds the group's own tokens.
  if (!group.stored && block.block + 1 == group.end_block()) store(job, group);

  const int size = job.group_size();
  const int all_rows = group.tokens.length * size;
  const int tiles = ceil_div(all_rows, kernels_.tile_rows);
  Strips strips = strips_of(job, block);
  if (job.spec.quantization) strips = widened_.widen(kernels_, job.spec, strips);
  const Strips upcoming = strips_of(job, next);
  out.resize(all_rows, job.spec.value_dim());

  for (int tile = 0; tile < tiles; ++tile) {
    const Share rows(all_rows, tiles, tile);
    std::array<int, kMaxTileRows> hidden{};
    std::array<int, kMaxTileRows> visible{};
    for (int i = 0; i < rows.size(); ++i) {
      const int token = group.tokens.first_token + (rows.first + i) / size;
      const int start = block.block * kBlock;
      hidden[i] = std::clamp(job.first_seen(token) - start, 0, kBlock);
      visible[i] = std::clamp(job.end_seen(token, group.end) - start, 0, kBlock);
    }
    kernels_.attend({.queries = query_tile(job, rows.first),
                     .rows = rows.size(),
                     .head_dim = job.spec.head_dim,
                     .value_dim = job.spec.value_dim(),
                     .cap = job.cap,
                     .hidden = hidden.data(),
                     .visible = visible.data(),
                     .strips = strips.data(),
                     .upcoming = upcoming.data(),
                     .softmax = out.softmax(rows.first),
                     .values = out.values(rows.first)});
  }
}

}  // namespace quire::cpu
