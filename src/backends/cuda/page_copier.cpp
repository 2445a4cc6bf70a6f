#include "backends/cuda/page_copier.h"

#include <algorithm>
#include <memory>
#include <unordered_map>

#include "base/error.h"

namespace quire::cuda {
namespace {

// Its kernel may have to wait for a step's kernel to end, which is little beside this on the bus.
constexpr size_t kBufferBytes = 32 << 20;
constexpr auto kDoing = "copying pages of the cache";

// Its few blocks go before those that a step has waiting.
Stream make_urgent_stream() {
  int least = 0;
  int most = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &most), "creating a stream");
  return make_stream(most);
}

}  // namespace

PageCopier::Lane::Lane(const Queue& steps, std::byte* memory, bool outward)
    : stream(make_urgent_stream()),
      queue{stream.get(), steps.dtype, steps.gpu},
      buffer(memory),
      is_outward(outward) {}

PageCopier::PageCopier(const Queue& steps, const PageMemory& cache)
    : steps_(steps.stream),
      cache_(cache),
      buffer_pages_(std::clamp<size_t>(kBufferBytes / cache.page_bytes(), 1, kMostMovedPages)),
      out_(steps, arena_.allocate(buffer_pages_ * cache.page_bytes(), kDoing), true),
      in_(steps, arena_.allocate(buffer_pages_ * cache.page_bytes(), kDoing), false) {}

void PageCopier::allocate_host_pages(int pages) {
  host_pages_ = LargePinnedMemory(pages * cache_.page_bytes(), "--kv-offloading-size");
}

void PageCopier::copy(PageCopies copies, CopyListener done) {
  const std::shared_ptr launched = make_event();
  check(cudaEventRecord(launched.get(), steps_), kDoing);
  thread_.add([this, launched, copies = std::move(copies), done = std::move(done)] {
    try {
      for (const Lane* lane : {&out_, &in_})
        check(cudaStreamWaitEvent(lane->stream.get(), launched.get()), kDoing);
      run(list(copies.saves, copies.exports, copies.exported.data()),
          list(copies.loads, copies.imports, copies.imported.data()));
      for (const Lane* lane : {&out_, &in_})
        check(cudaStreamSynchronize(lane->stream.get()), kDoing);
    } catch (const Error& fault) {
      return done(fault.what());
    }
    done(std::nullopt);
  });
}

std::vector<PageCopier::Move> PageCopier::list(std::span<const PageCopy> copies,
                                               std::span<const PageId> pages,
                                               const std::byte* memory) const {
  const size_t bytes = cache_.page_bytes();
  std::vector<Move> moves;
  for (const auto [page, host] : copies) {
    QUIRE_CHECK(raw(host) * bytes < host_pages_.size());
    moves.push_back({page, host_pages_.data() + raw(host) * bytes});
  }
  for (size_t i = 0; i < pages.size(); ++i)
    moves.push_back({pages[i], const_cast<std::byte*>(memory) + i * bytes});
  return moves;
}

// A page comes in only after the last to go out of its page on the device, or to its place on the
// host.
void PageCopier::run(std::span<const Move> out, std::span<const Move> in) const {
  std::unordered_map<PageId, const Move*> by_page;
  std::unordered_map<const std::byte*, const Move*> by_place;
  for (const Move& move : out) by_page[move.page] = by_place[move.place] = &move;
  const auto is_to_go = [&](const auto& moves, const auto& key) {
    const auto found = moves.find(key);
    return found != moves.end() && found->second >= out.data();
  };
  while (!in.empty()) {
    for (const Move& move : in.first(std::min(buffer_pages_, in.size()))) {
      while (is_to_go(by_page, move.page) || is_to_go(by_place, move.place)) advance(out_, out);
    }
    check(cudaEventRecord(gone_out_.get(), out_.stream.get()), kDoing);
    check(cudaStreamWaitEvent(in_.stream.get(), gone_out_.get()), kDoing);
    advance(in_, in);
  }
  while (!out.empty()) advance(out_, out);
}

// Pages that follow each other on the host go in one copy.
void PageCopier::advance(const Lane& lane, std::span<const Move>& moves) const {
  const size_t count = std::min(buffer_pages_, moves.size());
  std::vector<Move> own(moves.data(), moves.data() + count);
  moves = moves.subspan(count);
  std::ranges::sort(own, {}, &Move::place);
  std::vector<PageId> pages(count);
  std::ranges::transform(own, pages.begin(), &Move::page);

  if (lane.is_outward) pack_pages(lane.queue, cache_, pages, lane.buffer);
  const size_t bytes = cache_.page_bytes();
  for (size_t first = 0, end = 0; first < count; first = end) {
    for (++end; end < count && own[end].place == own[end - 1].place + bytes;) ++end;
    std::byte* from = lane.buffer + first * bytes;
    std::byte* to = own[first].place;
    if (!lane.is_outward) std::swap(from, to);
    check(cudaMemcpyAsync(to, from, (end - first) * bytes, cudaMemcpyDefault, lane.stream.get()),
          kDoing);
  }
  if (!lane.is_outward) unpack_pages(lane.queue, cache_, pages, lane.buffer);
}

}  // namespace quire::cuda
