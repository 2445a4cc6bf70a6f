#include "backends/cuda/page_copier.h"

#include <algorithm>
#include <memory>

#include "base/error.h"

namespace quire::cuda {
namespace {

// Its kernel may have to wait for a step's kernel to end, which is little beside this on the bus.
constexpr size_t kBufferBytes = 64 << 20;
constexpr auto kDoing = "copying pages of the cache";

// Its few blocks go before those that a step has waiting.
Stream make_urgent_stream() {
  int least = 0;
  int most = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &most), "creating a stream");
  return make_stream(most);
}

}  // namespace

PageCopier::PageCopier(const Queue& steps, const PageMemory& cache)
    : steps_(steps.stream),
      stream_(make_urgent_stream()),
      queue_{stream_.get(), steps.dtype, steps.gpu},
      cache_(cache),
      buffer_pages_(std::clamp<size_t>(kBufferBytes / cache.page_bytes(), 1, kMostMovedPages)),
      buffer_(arena_.allocate(buffer_pages_ * cache.page_bytes(), kDoing)) {}

void PageCopier::allocate_host_pages(int pages) {
  host_pages_ = LargePinnedMemory(pages * cache_.page_bytes(), "--kv-offloading-size");
}

void PageCopier::copy(PageCopies copies, CopyListener done) {
  const std::shared_ptr launched = make_event();
  check(cudaEventRecord(launched.get(), steps_), kDoing);
  thread_.add([this, launched, copies = std::move(copies), done = std::move(done)] {
    try {
      check(cudaStreamWaitEvent(stream_.get(), launched.get()), kDoing);
      move(route_of(copies.saves), Direction::out);
      move(route_of(copies.loads), Direction::in);
      move(route_of(copies.exports, copies.exported.data()), Direction::out);
      move(route_of(copies.imports, copies.imported.data()), Direction::in);
      check(cudaStreamSynchronize(stream_.get()), kDoing);
    } catch (const Error& fault) {
      return done(fault.what());
    }
    done(std::nullopt);
  });
}

PageCopier::Route PageCopier::route_of(std::span<const PageCopy> copies) const {
  Route route;
  for (const auto [page, host] : copies) {
    QUIRE_CHECK(raw(host) * cache_.page_bytes() < host_pages_.size());
    route.pages.push_back(page);
    route.places.push_back(host_pages_.data() + raw(host) * cache_.page_bytes());
  }
  return route;
}

PageCopier::Route PageCopier::route_of(std::span<const PageId> pages,
                                       const std::byte* memory) const {
  Route route{{pages.begin(), pages.end()}};
  for (size_t i = 0; i < pages.size(); ++i)
    route.places.push_back(const_cast<std::byte*>(memory) + i * cache_.page_bytes());
  return route;
}

void PageCopier::move(const Route& route, Direction direction) const {
  for (size_t first = 0; first < route.pages.size(); first += buffer_pages_) {
    const size_t count = std::min(buffer_pages_, route.pages.size() - first);
    const std::span pages = std::span(route.pages).subspan(first, count);
    if (direction == Direction::out) pack_pages(queue_, cache_, pages, buffer_);
    cross_bus(std::span(route.places).subspan(first, count), direction);
    if (direction == Direction::in) unpack_pages(queue_, cache_, pages, buffer_);
  }
}

// Pages that follow each other on the host go in one copy.
void PageCopier::cross_bus(std::span<std::byte* const> places, Direction direction) const {
  const size_t bytes = cache_.page_bytes();
  for (size_t first = 0, end = 0; first < places.size(); first = end) {
    for (++end; end < places.size() && places[end] == places[end - 1] + bytes;) ++end;
    std::byte* from = buffer_ + first * bytes;
    std::byte* to = places[first];
    if (direction == Direction::in) std::swap(from, to);
    check(cudaMemcpyAsync(to, from, (end - first) * bytes, cudaMemcpyDefault, stream_.get()),
          kDoing);
  }
}

}  // namespace quire::cuda
