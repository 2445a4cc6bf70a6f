#include "engine/mask_workers.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/error.h"
#include "program/mask.h"

namespace quire::engine {
namespace {

// Slow grammars get only some of the threads, however many sequences have one.
constexpr int kThreads = 8;
constexpr int kSlowThreads = 3;

}  // namespace

MaskWorkers::MaskWorkers(int vocab_size, std::function<void(RequestId)> on_ready)
    : vocab_size_(vocab_size), on_ready_(std::move(on_ready)) {}

void MaskWorkers::add(RequestId id, std::shared_ptr<Constraint> constraint) {
  QUIRE_CHECK(vocab_size_ > 0);
  while (threads_.size() < kThreads)
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  tasks_.emplace(id, std::make_shared<Task>(Task{id, std::move(constraint)}));
}

void MaskWorkers::begin(RequestId id, std::optional<TokenId> drawn) {
  const auto found = tasks_.find(id);
  if (found == tasks_.end()) return;
  {
    const std::scoped_lock lock(mutex_);
    found->second->drawn = drawn;
    found->second->ready = false;
    (found->second->slow ? slow_queue_ : queue_).emplace_back(found->second);
  }
  queued_.notify_one();
}

bool MaskWorkers::allowed(RequestId id, TokenId token) const {
  const auto found = tasks_.find(id);
  return found == tasks_.end() || allows(found->second->mask.data(), token);
}

MaskWorkers::Outcome MaskWorkers::take(RequestId id, Clock::time_point deadline,
                                       std::span<uint32_t> out) {
  const auto found = tasks_.find(id);
  if (found == tasks_.end()) return {.late = true};  // It has ended, and its draw is not used.
  Task& task = *found->second;
  {
    std::unique_lock lock(mutex_);
    finished_.wait_until(lock, deadline, [&] { return task.ready || task.slow; });
    task.missed = !task.ready;
    if (task.missed) return {.late = true};
  }
  if (!task.fault) std::ranges::copy(task.mask, out.begin());
  return {.fault = task.fault};
}

void MaskWorkers::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto has_work = [this] {
    return !queue_.empty() || (!slow_queue_.empty() && slow_running_ < kSlowThreads);
  };
  while (queued_.wait(lock, stop, has_work)) {
    auto& queue = queue_.empty() ? slow_queue_ : queue_;
    const std::shared_ptr<Task> task = queue.front().lock();
    queue.pop_front();
    if (!task) continue;
    const int was_slow = task->slow ? 1 : 0;
    slow_running_ += was_slow;

    lock.unlock();
    const Clock::time_point start = Clock::now();
    compute(*task);
    const bool slow = Clock::now() - start > kPatience;
    lock.lock();

    slow_running_ -= was_slow;
    if (!slow_queue_.empty()) queued_.notify_one();
    task->ready = true;
    task->slow = slow;
    finished_.notify_one();
    if (std::exchange(task->missed, false)) on_ready_(task->id);
  }
}

void MaskWorkers::compute(Task& task) const {
  task.mask.assign(mask_words(vocab_size_), ~0U);
  if (vocab_size_ % 32 != 0) task.mask.back() = (1U << vocab_size_ % 32) - 1;
  try {
    if (task.drawn) task.constraint->accept(*task.drawn);
    task.constraint->restrict(task.mask);
    if (std::ranges::all_of(task.mask, [](uint32_t word) { return word == 0; })) {
      task.fault = "No token meets all of the request's constraints.";
    }
  } catch (const std::exception& fault) {
    task.fault = fault.what();
  }
}

}  // namespace quire::engine
