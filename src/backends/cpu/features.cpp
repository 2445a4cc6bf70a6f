#include "backends/cpu/features.h"

namespace quire::cpu {

Features::Features(const Program& program, const MediaLimits& limits, Processor& processor)
    : limits_(limits), processor_(processor) {
  if (!program.encoder) return;
  width_ = (*program.encoder)[program.encoder->result].width;
  const std::vector layers = program.all<op::CrossAttention>();
  if (layers.empty()) {
    rows_.reserve(size_t{1} * limits.pages * limits.page_rows, width_);
    return;
  }
  heads_ = {layers[0]->heads, program[layers[0]->in].width / layers[0]->heads};
  cache_.emplace(std::vector(layers.size(), heads_), processor.kernels.dtype, limits.page_rows);
  cache_->allocate(limits.pages);
  pages_.reserve(limits.pages);
  for (int page = 0; page < limits.pages; ++page)
    sources_.push_back({.pages = {&pages_.emplace_back(PageId{page}), 1}, .table_size = 1});
}

size_t Features::bytes() const {
  return cache_ ? cache_->page_bytes() * limits_.pages : rows_.bytes();
}

void Features::put(const Matrix& features, std::span<const int32_t> rows) {
  const auto count = static_cast<int>(rows.size());
  if (!cache_) {
    return processor_.for_each_row(count, width_, [&](int i) {
      std::ranges::copy(features[i], rows_.matrix(width_)[rows[i]].begin());
    });
  }
  // Neighbouring features share a strip, so a thread takes a whole head.
  const size_t size = heads_.head_dim;
  const int heads = heads_.heads;
  processor_.pool.for_each(width_ / (2 * heads_.head_dim), [&](int task, int) {
    const size_t key = size * (task / heads * 2 * heads + task % heads);
    for (int i = 0; i < count; ++i) {
      const int position = rows[i] % limits_.page_rows;
      processor_.kernels.store_in_strip(
          features[i].subspan(key, size), features[i].subspan(key + size * heads, size),
          position % kStrip,
          cache_->strip(CacheId{task / heads}, task % heads, sources_[rows[i] / limits_.page_rows],
                        position));
    }
  });
}

Batch Features::across(const Batch& batch, int count) const {
  Batch result{.sequences = batch.sequences, .tokens = batch.tokens};
  for (Batch::Sequence& sequence : result.sequences)
    sequence.row = &sources_.at(raw(sequence.source));
  for (Batch::Token& token : result.tokens) token.mark = {.sees_until = count};
  return result;
}

}  // namespace quire::cpu
