#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/cache.h"
#include "backends/cpu/processor.h"
#include "backends/cpu/values.h"

namespace quire::cpu {

// The store of an encoder's results: plain rows, or a cache if the program attends over them.
class Features {
 public:
  // Its memory becomes resident as it is filled.
  Features(const Program& program, const MediaLimits& limits, Processor& processor);
  Features(const Features&) = delete;

  size_t bytes() const;

  void put(const Matrix& features, std::span<const int32_t> rows);

  std::span<const float> row(int index) const { return rows_.matrix(width_)[index]; }

  const Cache& cache() const { return *cache_; }
  const CacheSpec& heads() const { return heads_; }
  // The batch as it attends over the first `count` features of its sources.
  Batch across(const Batch& batch, int count) const;

 private:
  MediaLimits limits_;
  Processor& processor_;
  int width_ = 0;
  Scratch rows_;
  CacheSpec heads_{};
  std::optional<Cache> cache_;
  std::vector<PageId> pages_;
  std::vector<Row> sources_;  // Each has one of the pages.
};

}  // namespace quire::cpu
