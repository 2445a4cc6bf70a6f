#include "server/batch/window.h"

#include <utility>

namespace quire::server::batch {
namespace {

constexpr uint64_t kMaxOpenBytes = uint64_t{256} << 20;

}  // namespace

void Window::add(int64_t number, OpenLine line) {
  std::unique_lock lock(mutex_);
  room_.wait(lock, [this] { return choices_ < max_choices_ && bytes_ < kMaxOpenBytes; });
  choices_ += line.choices;
  bytes_ += line.file_bytes;
  open_.emplace(number, std::move(line));
}

void Window::close(std::exception_ptr fault) {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  fault_ = std::move(fault);
  news_.notify_one();
}

void Window::mark_answered(int64_t number) {
  const std::scoped_lock lock(mutex_);
  answered_.push_back(number);
  news_.notify_one();
}

std::optional<OpenLine> Window::take(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  news_.wait_until(lock, deadline,
                   [this] { return !answered_.empty() || (closed_ && open_.empty()); });
  if (answered_.empty()) return std::nullopt;
  OpenLine line = std::move(open_.extract(answered_.front()).mapped());
  answered_.pop_front();
  choices_ -= line.choices;
  bytes_ -= line.file_bytes;
  room_.notify_one();
  return line;
}

bool Window::drained() const {
  const std::scoped_lock lock(mutex_);
  if (!closed_ || !open_.empty()) return false;
  if (fault_) std::rethrow_exception(fault_);
  return true;
}

}  // namespace quire::server::batch
