#pragma once

#include <utility>
#include <vector>

#include "engine/checking_device.h"
#include "engine/scheduler.h"

namespace quire::test {

// An instance that computes a prompt at once, and hands over all the pages of its lease.
class ToyPeer {
 public:
  struct Prefix {
    int tokens = 0;
    std::vector<std::vector<std::byte>> pages;
  };

  explicit ToyPeer(const engine::SchedulerConfig& config) : scheduler_(config), device_(config) {}

  Prefix prefill(engine::Request request) {
    const RequestId id = request.id;
    request.leases = true;
    request.constraint = nullptr;
    request.max_tokens = request.min_tokens = 0;
    scheduler_.add(std::move(request));
    Prefix prefix;
    while (const std::optional<Step> step = plan()) {
      for (const auto& [slot, adapter] : scheduler_.take_loads())
        device_.load_adapter(slot, *adapter);
      device_.launch(*step);
      for (const engine::Update& update : scheduler_.commit(device_.collect()))
        prefix.tokens = update.leased_tokens.value();
    }
    for (bool has_more = true; has_more;) {
      const auto part = static_cast<int>(prefix.pages.size());
      scheduler_.mover().export_pages(id, {&part, 1},
                                      prefix.pages.emplace_back(device_.page_bytes()),
                                      [&](bool was_moved) { has_more = was_moved; });
      copy();
    }
    prefix.pages.pop_back();
    scheduler_.mover().end_lease(id);
    return prefix;
  }

  double cache_usage() const { return scheduler_.statistics().cache_usage; }

 private:
  bool copy() {
    bool has_copied = false;
    for (; auto next = scheduler_.mover().take_copies(); has_copied = true) {
      device_.copy_pages(next->pages, [](const auto&) {});
      device_.make_oldest_copy();
      scheduler_.mover().commit_copies();
      if (next->on_moved) next->on_moved(true);
    }
    return has_copied;
  }

  std::optional<Step> plan() {
    for (;;) {
      std::optional<Step> step = scheduler_.plan();
      if (!copy() || step) return step;
    }
  }

  engine::Scheduler scheduler_;
  CheckingDevice device_;
};

}  // namespace quire::test
