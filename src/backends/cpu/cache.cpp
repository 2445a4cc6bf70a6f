#include "backends/cpu/cache.h"

#include <algorithm>

#include "base/error.h"

namespace quire::cpu {
namespace {

constexpr uint32_t kSlabStrips = 16;

}  // namespace

size_t strip_size(const CacheSpec& spec, size_t element_bytes) {
  // What a kernel reads past the values must lie in the same strip, as another thread may be
  // writing the next. The keys are long enough for that in all but toy models.
  const size_t column = element_bytes * kStrip;
  return column * spec.value_dim() + std::max(column * spec.head_dim, kMaxColumns * sizeof(float));
}

Cache::Cache(std::span<const CacheSpec> specs, DType dtype, int page_size, size_t state_floats)
    : page_size_(page_size) {
  if (page_size <= 0 || page_size % kStrip != 0) {
    throw Error("the CPU cannot use a page size of {}: it must be a multiple of {}", page_size,
                kStrip);
  }
  const size_t strips = page_size / kStrip;
  std::vector<CachePiece> pieces;
  for (const CacheSpec& spec : specs) {
    if (spec.head_dim % 2 != 0) {
      throw Error("the CPU cannot use a head size of {}: it must be even", spec.head_dim);
    }
    const size_t strip_bytes = strip_size(spec, spec.element_bytes(dtype));
    layers_.push_back({pieces.size(), strip_bytes});
    pieces.insert(pieces.end(), spec.heads, {spec.kept_window(), strips * strip_bytes});
  }
  plan_ = plan_cache(pieces, state_floats * sizeof(float), kCacheLine);
  if (plan_.units > 1) slab_pages_ = ceil_div(kSlabStrips, strips);
}

void Cache::allocate(int pages) {
  memory_ = Reservation(round_up(static_cast<size_t>(pages), slab_pages_) * page_bytes(),
                        Reservation::Pages::huge);
  pages_ = pages;
}

void Cache::allocate_host_pages(int pages) {
  host_pages_ = Reservation(pages * page_bytes(), Reservation::Pages::huge);
}

void Cache::copy(const PageCopies& copies, ThreadPool& pool) const {
  const auto host = [&](HostPageId page) {
    QUIRE_CHECK(raw(page) * page_bytes() < host_pages_.size());
    return host_pages_.data() + raw(page) * page_bytes();
  };
  const auto each = [&](const auto& list, const auto& copy_one) {
    pool.for_each(static_cast<int>(list.size()), [&](int i, int) { copy_one(list[i], i); });
  };
  each(copies.saves, [&](PageCopy one, int) { read_page(one.page, host(one.host)); });
  each(copies.exports,
       [&](PageId page, int i) { read_page(page, &copies.exported[i * page_bytes()]); });
  each(copies.loads, [&](PageCopy one, int) { write_page(one.page, host(one.host)); });
  each(copies.imports,
       [&](PageId page, int i) { write_page(page, &copies.imported[i * page_bytes()]); });
}

void Cache::read_page(PageId page, std::byte* out) const {
  for (int index = 0; index < plan_.units; ++index)
    std::copy_n(unit(page, index), plan_.unit_bytes, out + index * plan_.unit_bytes);
}

void Cache::write_page(PageId page, const std::byte* in) const {
  for (int index = 0; index < plan_.units; ++index)
    std::copy_n(in + index * plan_.unit_bytes, plan_.unit_bytes, unit(page, index));
}

std::byte* Cache::unit(PageId page, size_t index) const {
  QUIRE_CHECK(raw(page) >= 0 && raw(page) < pages_);
  const auto number = static_cast<uint32_t>(raw(page));
  const size_t run = size_t{number / slab_pages_} * plan_.units + index;
  return memory_.data() + (run * slab_pages_ + number % slab_pages_) * plan_.unit_bytes;
}

std::byte* Cache::strip(CacheId layer, int head, const Row& row, int position) const {
  const auto [first_piece, strip_bytes] = layers_[raw(layer)];
  const CachePlan::Place& place = plan_.places[first_piece + head];
  return unit(row.page(place.table, position / page_size_), place.unit) + place.offset +
         position % page_size_ / kStrip * strip_bytes;
}

std::span<float> Cache::state_at(const Row& row, int bank, size_t first) const {
  const size_t size = plan_.unit_bytes / sizeof(float);
  const size_t index = first / size;
  std::byte* start =
      unit(row.page(layout().bank_table(bank), index / plan_.units), index % plan_.units);
  return std::span(reinterpret_cast<float*>(start), size).subspan(first % size);
}

void Cache::read_state(const Batch::Sequence& sequence, size_t first, std::span<float> out) const {
  if (sequence.position == 0) return std::fill(out.begin(), out.end(), 0);
  for (size_t done = 0; done < out.size();) {
    const std::span<float> part = state_at(*sequence.row, sequence.state.from, first + done);
    std::copy_n(part.begin(), std::min(part.size(), out.size() - done), &out[done]);
    done += part.size();
  }
}

void Cache::write_state(const Batch::Sequence& sequence, size_t first,
                        std::span<const float> in) const {
  for (size_t done = 0; done < in.size();) {
    const std::span<float> part = state_at(*sequence.row, sequence.state.to, first + done);
    std::copy_n(&in[done], std::min(part.size(), in.size() - done), part.begin());
    done += part.size();
  }
}

}  // namespace quire::cpu
