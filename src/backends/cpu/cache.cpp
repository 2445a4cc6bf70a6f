#include "backends/cpu/cache.h"

#include <algorithm>

#include "base/error.h"

namespace quire::cpu {
namespace {

constexpr size_t kSlabStrips = 16;

}  // namespace

Cache::Cache(std::span<const CacheSpec> specs, DType dtype, int page_size) : page_size_(page_size) {
  if (page_size <= 0 || page_size % kStrip != 0) {
    throw Error("the CPU cannot use a page size of {}: it must be a multiple of {}", page_size,
                kStrip);
  }
  for (const CacheSpec& spec : specs) {
    if (spec.head_dim % 2 != 0) {
      throw Error("the CPU cannot use a head size of {}: it must be even", spec.head_dim);
    }
    // What a kernel reads past the values must lie in the same strip, as another thread may be
    // writing the next. The keys are long enough for that in all but toy models.
    const size_t half = size_of(dtype) * kStrip * spec.head_dim;
    const size_t strip_bytes = half + std::max(half, kMaxColumns * sizeof(float));
    layers_.push_back({strip_bytes_of_all_heads_, strip_bytes});
    strip_bytes_of_all_heads_ += spec.heads * strip_bytes;
  }
}

void Cache::allocate(int pages) {
  const size_t strips = round_up(static_cast<size_t>(pages) * (page_size_ / kStrip), kSlabStrips);
  memory_ = Reservation(strips * strip_bytes_of_all_heads_, Reservation::Pages::huge);
  pages_ = pages;
}

std::byte* Cache::strip(CacheId layer, int head, const Row& row, int position) const {
  const int page = raw(row.pages[position / page_size_]);
  QUIRE_CHECK(page >= 0 && page < pages_);
  const size_t strip = (static_cast<size_t>(page) * page_size_ + position % page_size_) / kStrip;
  const auto [offset, strip_bytes] = layers_[raw(layer)];
  const size_t run = strip / kSlabStrips * strip_bytes_of_all_heads_ + offset + head * strip_bytes;
  return memory_.data() + run * kSlabStrips + strip % kSlabStrips * strip_bytes;
}

}  // namespace quire::cpu
