#include "server/otlp/exporter.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "hub/http.h"
#include "server/otlp/delivery.h"

namespace quire::server::otlp {
namespace {

constexpr size_t kBatchSpans = 512;
constexpr size_t kMaxQueuedSpans = 8192;
constexpr std::chrono::seconds kWarningPause{60};

}  // namespace

Exporter::Exporter(Settings settings)
    : settings_(std::move(settings)), thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Exporter::add(Span span) {
  const std::scoped_lock lock(mutex_);
  if (queue_.size() == kMaxQueuedSpans) {
    ++overflow_;
    return;
  }
  queue_.push_back(std::move(span));
  if (queue_.size() == 1 || queue_.size() == kBatchSpans) changed_.notify_all();
}

void Exporter::flush(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  flushing_ = true;
  changed_.notify_all();
  changed_.wait_for(lock, patience, [this] { return queue_.empty() && !sending_; });
}

void Exporter::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !queue_.empty(); })) {
    changed_.wait_for(lock, stop, settings_.delay,
                      [this] { return flushing_ || queue_.size() >= kBatchSpans; });
    const auto end = queue_.begin() + std::min<ptrdiff_t>(std::ssize(queue_), kBatchSpans);
    const std::vector<Span> batch(std::move_iterator(queue_.begin()), std::move_iterator{end});
    queue_.erase(queue_.begin(), end);
    const size_t overflow = std::exchange(overflow_, 0);
    sending_ = true;
    lock.unlock();
    if (overflow > 0) report_loss(overflow, "the collector is too slow");
    send(batch);
    lock.lock();
    sending_ = false;
    changed_.notify_all();
  }
}

void Exporter::send(const std::vector<Span>& batch) {
  try {
    deliver(settings_.collector, encode(settings_.resource, batch));
  } catch (const Error& fault) {
    report_loss(batch.size(), fault.what());
  }
}

void Exporter::report_loss(size_t spans, std::string_view cause) {
  lost_ += spans;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_warning_) return;
  next_warning_ = now + kWarningPause;
  log::warning("Cannot export traces to {}: {}. Spans lost so far: {}",
               hub::http::without_credentials(settings_.collector.url), cause, lost_);
}

}  // namespace quire::server::otlp
