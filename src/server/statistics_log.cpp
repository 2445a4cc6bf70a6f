#include "server/statistics_log.h"

#include <string>
#include <utility>
#include <vector>

#include <fmt/ranges.h>

#include "base/log.h"

namespace quire::server {
namespace {

void write_drafts(const engine::DraftCounts& before, const engine::DraftCounts& after,
                  double seconds) {
  const auto rounds = static_cast<double>(after.rounds - before.rounds);
  if (rounds == 0) return;
  const auto drafted = static_cast<double>(after.tokens - before.tokens);
  const auto accepted = static_cast<double>(after.all_accepted() - before.all_accepted());
  std::vector<double> rates;
  for (size_t i = 0; i < after.accepted.size(); ++i) {
    const uint64_t earlier = i < before.accepted.size() ? before.accepted[i] : 0;
    rates.push_back(static_cast<double>(after.accepted[i] - earlier) / rounds);
  }
  log::info(
      "SpecDecoding metrics: Mean acceptance length: {:.2f}, Accepted throughput: {:.2f} tokens/s, "
      "Drafted throughput: {:.2f} tokens/s, Accepted: {:.0f} tokens, Drafted: {:.0f} tokens, "
      "Per-position acceptance rate: {:.3f}, Avg Draft acceptance rate: {:.1f}%",
      1 + accepted / rounds, accepted / seconds, drafted / seconds, accepted, drafted,
      fmt::join(rates, ", "), 100 * accepted / drafted);
}

}  // namespace

StatisticsLog::StatisticsLog(int replica, std::chrono::milliseconds interval)
    : replica_(replica),
      interval_(interval),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void StatisticsLog::record(const serving::Activity& activity) {
  const std::scoped_lock lock(mutex_);
  totals_.engine = activity.statistics;
  totals_.prompt_tokens += activity.prompt_tokens;
  totals_.output_tokens += activity.output_tokens;
  if (!std::exchange(busy_, true)) wake_.notify_one();
}

void StatisticsLog::run(const std::stop_token& stop) {
  Totals logged;
  for (;;) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, stop, [this] { return busy_; });
    const auto start = std::chrono::steady_clock::now();
    wake_.wait_for(lock, stop, interval_, [] { return false; });
    if (stop.stop_requested()) return;
    const Totals totals = totals_;
    busy_ = totals.engine.running + totals.engine.waiting > 0;
    lock.unlock();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    write(std::exchange(logged, totals), totals, time.count());
  }
}

// People have scripts that read these lines, so they keep vLLM's words.
void StatisticsLog::write(const Totals& before, const Totals& after, double seconds) {
  if (const uint64_t queries = after.engine.prefix_queries - before.engine.prefix_queries) {
    hit_rate_ = static_cast<double>(after.engine.prefix_hits - before.engine.prefix_hits) /
                static_cast<double>(queries);
  }
  const uint64_t preemptions = after.engine.preemptions - before.engine.preemptions;
  log::info(
      "Engine {:03}: Avg prompt throughput: {:.1f} tokens/s, Avg generation throughput: {:.1f} "
      "tokens/s, Running: {} reqs, Waiting: {} reqs, {}GPU KV cache usage: {:.1f}%, Prefix cache "
      "hit rate: {:.1f}%",
      replica_, static_cast<double>(after.prompt_tokens - before.prompt_tokens) / seconds,
      static_cast<double>(after.output_tokens - before.output_tokens) / seconds,
      after.engine.running, after.engine.waiting,
      preemptions > 0 ? fmt::format("Preemptions: {}, ", preemptions) : "",
      100 * after.engine.cache_usage, 100 * hit_rate_);
  write_drafts(before.engine.drafts, after.engine.drafts, seconds);
}

}  // namespace quire::server
