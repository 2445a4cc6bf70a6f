#include "backends/cpu/attention.h"

#include <algorithm>

namespace quire::cpu {
namespace {

// The tiles of a group take turns at a block while it is in the core's cache.
constexpr int kTilesPerGroup = 8;
constexpr int kTokensPerStore = 4 * kStrip;

// Head by head, so that a thread's consecutive groups read the same keys and values.
void add_groups(const AttentionJob& job, const Batch::Sequence& sequence, int tokens_per_group,
                std::vector<QueryGroup>& groups) {
  for (int head = 0; head < job.spec.heads; ++head) {
    for (int i = 0; i < sequence.length; i += tokens_per_group) {
      const Batch::Sequence tokens{sequence.row, sequence.first_token + i, sequence.position + i,
                                   std::min(tokens_per_group, sequence.length - i)};
      groups.push_back(
          {.tokens = tokens,
           .head = head,
           .stored = sequence.length > 1 || !job.stores,
           .first = job.first_seen(tokens.first_token),
           .end = job.end_seen(tokens.first_token + tokens.length - 1, sequence.length)});
    }
  }
}

template <typename T>
const T& after(std::span<const T> all, int index) {
  return all[std::min<size_t>(index + 1, all.size() - 1)];
}

}  // namespace

AttentionRunner::AttentionRunner(Processor& processor)
    : processor_(processor), of_thread_(processor.pool.size(), HeadAttention(processor.kernels)) {}

void AttentionRunner::run(AttentionJob job, const Batch& batch) {
  job.tokens = batch.tokens.data();
  if (job.stores) store_long_spans(job, batch);

  const int tokens_per_group =
      std::max(kTilesPerGroup * processor_.kernels.tile_rows / job.group_size(), 1);
  std::vector<QueryGroup> groups;
  for (const Batch::Sequence& sequence : batch.sequences) {
    add_groups(job, sequence, tokens_per_group, groups);
  }
  if (worth_splitting(job, groups)) {
    attend_by_block(job, groups);
  } else {
    attend_by_group(job, groups);
  }
}

// No other task reads what a span of one token stores, so decoding needs no pass of its own.
void AttentionRunner::store_long_spans(const AttentionJob& job, const Batch& batch) {
  std::vector<QueryGroup> groups;
  for (const Batch::Sequence& sequence : batch.sequences) {
    if (sequence.length > 1) add_groups(job, sequence, kTokensPerStore, groups);
  }
  processor_.pool.for_each(static_cast<int>(groups.size()), [&](int index, int thread) {
    of_thread_[thread].store(job, groups[index]);
  });
}

// One long sequence has too few groups to keep many threads busy. Its blocks can then be tasks of
// their own, at the price of keeping their results. The answer is the same either way.
bool AttentionRunner::worth_splitting(const AttentionJob& job,
                                      std::span<const QueryGroup> groups) const {
  constexpr size_t kMaxKeptFloats = size_t{8} << 20;
  const size_t threads = processor_.pool.size();
  size_t blocks = 0;
  size_t longest = 0;
  size_t kept_floats = 0;
  for (const QueryGroup& group : groups) {
    const size_t count = group.blocks();
    blocks += count;
    longest = std::max(longest, count);
    kept_floats +=
        count * group.tokens.length * job.group_size() * round_up(job.spec.head_dim, kMaxColumns);
  }
  const bool lumpy = longest * threads * 4 > blocks;
  return threads > 1 && longest > 1 && lumpy && kept_floats <= kMaxKeptFloats;
}

void AttentionRunner::attend_by_group(const AttentionJob& job, std::span<const QueryGroup> groups) {
  processor_.pool.for_each(static_cast<int>(groups.size()), [&](int index, int thread) {
    const QueryGroup& next = after(groups, index);
    of_thread_[thread].attend_all(job, groups[index], {&next, next.first_block()});
  });
}

void AttentionRunner::attend_by_block(const AttentionJob& job, std::span<const QueryGroup> groups) {
  std::vector<GroupBlock> blocks;
  std::vector<size_t> first_block;
  for (const QueryGroup& group : groups) {
    first_block.push_back(blocks.size());
    for (int block = group.first_block(); block < group.end_block(); ++block) {
      blocks.push_back({&group, block});
    }
  }
  of_block_.resize(blocks.size());

  processor_.pool.for_each(static_cast<int>(blocks.size()), [&](int index, int thread) {
    of_thread_[thread].attend_one(job, blocks[index], after<GroupBlock>(blocks, index),
                                  of_block_[index]);
  });
  processor_.pool.for_each(static_cast<int>(groups.size()), [&](int index, int) {
    const auto results = std::span(of_block_).subspan(first_block[index], groups[index].blocks());
    for (Attended& next : results.subspan(1)) results.front().merge(next, processor_.kernels);
    results.front().write(job, groups[index], processor_.kernels);
  });
}

}  // namespace quire::cpu
