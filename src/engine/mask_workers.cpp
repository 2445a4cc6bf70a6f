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

constexpr const char* kNoWayOn = "No token meets all of the request's constraints.";
constexpr const char* kOnlyBanned =
    "The request's constraints leave only tokens that it bans, such as a stop token before its "
    "minimum length.";

bool is_empty(std::span<const uint32_t> mask) {
  return std::ranges::all_of(mask, [](uint32_t word) { return word == 0; });
}

}  // namespace

MaskWorkers::MaskWorkers(int vocab_size, std::function<void(RequestId)> on_ready)
    : vocab_size_(vocab_size), on_ready_(std::move(on_ready)) {}

void MaskWorkers::add(RequestId id, std::shared_ptr<Constraint> constraint) {
  QUIRE_CHECK(vocab_size_ > 0);
  while (threads_.size() < kThreads)
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  tasks_.emplace(id, std::make_shared<Task>(Task{id, std::move(constraint)}));
}

void MaskWorkers::begin(const Update& update) {
  const auto found = tasks_.find(update.id);
  if (found == tasks_.end()) return;
  {
    const std::scoped_lock lock(mutex_);
    Task& task = *found->second;
    task.drawn.clear();
    for (const ScoredToken& drawn : update.tokens) task.drawn.push_back(drawn.token);
    task.drafts = update.drafts;
    task.ready = false;
    (task.slow ? slow_queue_ : queue_).emplace_back(found->second);
  }
  queued_.notify_one();
}

std::optional<std::string> MaskWorkers::vet(Update& update) const {
  const auto found = tasks_.find(update.id);
  if (found == tasks_.end()) return std::nullopt;
  const size_t words = mask_words(vocab_size_);
  for (size_t i = 0; i < update.tokens.size(); ++i) {
    const auto mask = std::span(found->second->masks).subspan(i * words, words);
    if (allows(mask.data(), update.tokens[i].token)) continue;
    update.tokens.resize(i);
    return is_empty(mask) ? kNoWayOn : kOnlyBanned;
  }
  return std::nullopt;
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
  if (!task.fault)
    std::copy_n(task.masks.begin(), std::min(task.masks.size(), out.size()), out.begin());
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

std::span<const uint32_t> MaskWorkers::add_mask(Task& task) const {
  task.masks.insert(task.masks.end(), mask_words(vocab_size_), ~0U);
  const std::span mask = std::span(task.masks).last(mask_words(vocab_size_));
  if (vocab_size_ % 32 != 0) mask.back() = (1U << vocab_size_ % 32) - 1;
  task.constraint->restrict(mask);
  return mask;
}

// A draft that its mask leaves out cannot be accepted, so no mask is needed after it.
void MaskWorkers::compute(Task& task) const {
  task.masks.clear();
  try {
    for (const TokenId token : task.drawn) task.constraint->accept(token);
    std::span<const uint32_t> mask = add_mask(task);
    if (is_empty(mask)) task.fault = kNoWayOn;
    if (task.drafts.empty()) return;
    task.constraint->mark();
    for (const TokenId draft : task.drafts) {
      if (!allows(mask.data(), draft)) break;
      task.constraint->accept(draft);
      mask = add_mask(task);
    }
    task.constraint->rewind();
  } catch (const std::exception& fault) {
    task.fault = fault.what();
  }
}

}  // namespace quire::engine
