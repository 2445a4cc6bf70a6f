#include "engine/page_mover.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace quire::engine {
namespace {

// Enough for two steps of prompts, if that leaves most of the host's pages for older ones.
int pages_saved_ahead(const SchedulerConfig& config) {
  const int64_t in_step =
      std::ssize(config.layout.windows) * ceil_div(config.limits.tokens, config.limits.page_size) +
      config.layout.state_pages;
  return static_cast<int>(std::min<int64_t>(2 * in_step, config.host_pages / 4));
}

}  // namespace

PageMover::PageMover(const SchedulerConfig& config)
    : margin_(pages_saved_ahead(config)),
      log_(config),
      pool_(config.pages, [this](PageId page) { evict(page); }),
      host_(config.host_pages, log_),
      blocks_(config.pages),
      read_in_(config.pages),
      copied_in_(config.pages) {}

void PageMover::publish(PageId page, const Digest& digest, std::optional<BlockEvent> event) {
  if (!pool_.publish(page, digest)) return;
  if (margin_ > 0) planned_.insert(page);
  if (!event) return;
  blocks_[raw(page)] = event->hashes.front();
  log_.add(std::move(*event));
}

// Saves and loads share one. The caller's memory has batches of its own.
PageMover::Batch& PageMover::open_batch() {
  if (batches_.size() == taken_ || batches_.back().copies.on_moved) batches_.emplace_back();
  return batches_.back();
}

void PageMover::evict(PageId page) {
  if (has_host_pages()) save(page);
  planned_.erase(page);
  launched_.erase(page);
  copied_in_[raw(page)] = read_in_[raw(page)];
  if (const auto block = std::exchange(blocks_[raw(page)], std::nullopt))
    log_.add({BlockEvent::Kind::removed, false, {*block}});
}

void PageMover::save(PageId page) {
  const Digest& digest = pool_.digest_of(page);
  if (host_.has(digest)) {
    host_.use(digest, 0);
    return;
  }
  PageCopies& copies = open_batch().copies.pages;
  if (const auto place = host_.claim(digest, blocks_[raw(page)], last_batch())) {
    copies.saves.push_back({page, *place});
    read_in_[raw(page)] = last_batch();
  }
}

// When requests hold nearly all pages, theirs are next: they go as soon as they are released. One
// that the step being planned has published is yet to be written, and waits a round.
void PageMover::save_ahead() {
  if (margin_ == 0) return;
  const auto save_if_new = [this](PageId page) {
    if (!host_.has(pool_.digest_of(page))) save(page);
  };
  if (std::exchange(version_seen_, pool_.version()) != pool_.version())
    std::ranges::for_each(pool_.next_evicted(margin_), save_if_new);
  if (pool_.available() < margin_) std::ranges::for_each(launched_, save_if_new);
  launched_ = std::exchange(planned_, {});
}

void PageMover::begin(Fetch& fetch) {
  for (const PageId page : fetch.found) pool_.hold(page);
  for (Fetch::Arrival& arrival : fetch.arrivals) {
    arrival.page = pool_.allocate();
    arriving_.insert(arrival.digest);
  }
}

void PageMover::end(Fetch& fetch, bool succeeded) {
  for (Fetch::Arrival& arrival : fetch.arrivals) {
    arriving_.erase(arrival.digest);
    if (succeeded) publish(arrival.page, arrival.digest, std::move(arrival.event));
  }
  // The end of the prefix is to be evicted first.
  for (; !fetch.arrivals.empty(); fetch.arrivals.pop_back())
    pool_.release(fetch.arrivals.back().page);
  for (; !fetch.found.empty(); fetch.found.pop_back()) pool_.release(fetch.found.back());
}

void PageMover::restore(Fetch fetch) {
  Batch& batch = open_batch();
  // These come first, or the pages that are evicted for them could take their places.
  std::vector<HostPageId> places;
  places.reserve(fetch.arrivals.size());
  for (const Fetch::Arrival& arrival : fetch.arrivals)
    places.push_back(host_.use(arrival.digest, last_batch()));
  begin(fetch);
  for (size_t i = 0; i < places.size(); ++i)
    batch.copies.pages.loads.push_back({fetch.arrivals[i].page, places[i]});
  batch.fetches.push_back(std::move(fetch));
  ++restoring_;
}

void PageMover::begin_pull(RequestId id, Fetch fetch) {
  begin(fetch);
  pulls_.emplace(id, std::move(fetch));
}

void PageMover::import_pages(RequestId id, Range pages, std::span<const std::byte> bytes,
                             Moved on_moved) {
  const auto pull = pulls_.find(id);
  if (pull == pulls_.end()) return on_moved(false);
  PageCopies& copies =
      batches_.emplace_back(Batch{{{.imported = bytes}, std::move(on_moved)}}).copies.pages;
  for (const Fetch::Arrival& arrival : pages.of(pull->second.arrivals)) {
    copies.imports.push_back(arrival.page);
    copied_in_[raw(arrival.page)] = last_batch();
  }
}

void PageMover::end_pull(RequestId id, bool succeeded) {
  if (auto pull = pulls_.extract(id)) end(pull.mapped(), succeeded);
}

void PageMover::begin_lease(RequestId id, std::vector<PageId> pages) {
  for (const PageId page : pages) pool_.hold(page);
  leases_.emplace(id, std::move(pages));
}

void PageMover::export_pages(RequestId id, std::span<const int> parts, std::span<std::byte> bytes,
                             Moved on_moved) {
  const auto lease = leases_.find(id);
  const auto is_leased = [&](int part) { return part >= 0 && part < std::ssize(lease->second); };
  if (lease == leases_.end() || !std::ranges::all_of(parts, is_leased)) return on_moved(false);
  PageCopies& copies =
      batches_.emplace_back(Batch{{{.exported = bytes}, std::move(on_moved)}}).copies.pages;
  for (const int part : parts) {
    copies.exports.push_back(lease->second[part]);
    read_in_[raw(lease->second[part])] = last_batch();
  }
}

void PageMover::end_lease(RequestId id) {
  auto lease = leases_.extract(id);
  for (; lease && !lease.mapped().empty(); lease.mapped().pop_back())
    pool_.release(lease.mapped().back());
}

void PageMover::end_transfers() {
  while (!pulls_.empty()) end_pull(pulls_.begin()->first, false);
  while (!leases_.empty()) end_lease(leases_.begin()->first);
}

std::optional<PageMover::Copies> PageMover::take_copies() {
  if (taken_ == batches_.size()) return std::nullopt;
  return std::move(batches_[taken_++].copies);
}

void PageMover::commit_copies() {
  QUIRE_CHECK(taken_ > 0);
  for (Fetch& fetch : batches_.front().fetches) {
    end(fetch, true);
    --restoring_;
  }
  batches_.pop_front();
  --taken_;
  ++committed_;
}

uint64_t PageMover::last_batch_before(const Step& step) const {
  uint64_t last = 0;
  for (const PageGrant& grant : step.grants) last = std::max(last, copied_in_[raw(grant.page)]);
  return last;
}

void PageMover::forget() {
  pool_.forget_idle();
  host_.clear();
  planned_.clear();
  launched_.clear();
  std::ranges::fill(blocks_, std::nullopt);
  log_.add({BlockEvent::Kind::cleared});
}

}  // namespace quire::engine
