#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <unordered_set>
#include <vector>

#include "engine/host_pages.h"

namespace quire::engine {

// Some of the pages of a prefix, on their way to the device.
struct Fetch {
  struct Arrival {
    Digest digest;
    std::optional<BlockEvent> event;
    PageId page{};
  };

  std::vector<Arrival> arrivals;
  std::vector<PageId> found;  // The others, which are held meanwhile.
};

// Decides which pages leave the device and which come to it: to and from host memory, and to and
// from peers. They are published once they are there, and requests then find them as any others.
class PageMover {
 public:
  // Told whether the bytes were moved, on any thread.
  using Moved = std::function<void(bool)>;

  struct Copies {
    PageCopies pages;
    Moved on_moved;  // It may be null.
  };

  explicit PageMover(const SchedulerConfig& config);
  PageMover(const PageMover&) = delete;
  PageMover& operator=(const PageMover&) = delete;

  PagePool& pool() { return pool_; }
  const PagePool& pool() const { return pool_; }
  BlockLog& log() { return log_; }

  void publish(PageId page, const Digest& digest, std::optional<BlockEvent> event);

  bool has_host_pages() const { return host_.size() > 0; }
  bool is_fetching_possible() const { return has_host_pages() || !arriving_.empty(); }
  bool is_on_host(const Digest& digest) const { return host_.has(digest); }
  bool is_arriving(const Digest& digest) const { return arriving_.contains(digest); }
  // Whether anything holds pages that it will soon give up.
  bool is_restoring() const { return restoring_ > 0; }

  // Saves the pages that are next to be evicted, so that nothing need wait for that. Called once
  // for each step that is planned, or could have been.
  void save_ahead();

  // Each takes a page for every arrival. There must be enough.
  void restore(Fetch fetch);
  void begin_pull(RequestId id, Fetch fetch);
  // `pages` counts among those of the pull.
  void import_pages(RequestId id, Range pages, std::span<const std::byte> bytes, Moved on_moved);
  // Once its imports are made.
  void end_pull(RequestId id, bool succeeded);

  void begin_lease(RequestId id, std::vector<PageId> pages);
  void export_pages(RequestId id, std::span<const int> parts, std::span<std::byte> bytes,
                    Moved on_moved);
  void end_lease(RequestId id);

  void end_transfers();

  // Batches of copies are numbered from 1, in the order in which they are taken and made.
  std::optional<Copies> take_copies();
  void commit_copies();
  // The last that a step must wait for, as it may write the pages that it is granted.
  uint64_t last_batch_before(const Step& step) const;

  // Forgets every prefix. No page is held.
  void forget();

 private:
  struct Batch {
    Copies copies;
    std::vector<Fetch> fetches;
  };

  Batch& open_batch();
  uint64_t last_batch() const { return committed_ + batches_.size(); }
  void evict(PageId page);
  void save(PageId page);
  void begin(Fetch& fetch);
  void end(Fetch& fetch, bool succeeded);

  int margin_;
  BlockLog log_;
  PagePool pool_;
  HostPages host_;
  std::vector<std::optional<BlockHash>> blocks_;  // By page, if it was announced.
  // By page: the last batch that reads it, and the last that a step must wait for before it writes.
  std::vector<uint64_t> read_in_;
  std::vector<uint64_t> copied_in_;
  std::unordered_set<Digest, FirstWord> arriving_;
  std::map<RequestId, Fetch> pulls_;
  std::map<RequestId, std::vector<PageId>> leases_;
  std::deque<Batch> batches_;
  size_t taken_ = 0;  // Of those.
  uint64_t committed_ = 0;
  int restoring_ = 0;
  uint64_t version_seen_ = 0;
  // What was published since `save_ahead` was last called, and in the round before that.
  std::set<PageId> planned_;
  std::set<PageId> launched_;
};

}  // namespace quire::engine
