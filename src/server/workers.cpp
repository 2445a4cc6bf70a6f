#include "server/workers.h"

#include <utility>

namespace quire::server {

Workers::Workers(int count) {
  for (int i = 0; i < count; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
}

void Workers::run(std::function<void()> task, std::optional<size_t> key) {
  {
    const std::scoped_lock lock(mutex_);
    const bool follows = key && !followers_.try_emplace(*key).second;
    (follows ? followers_[*key] : tasks_).push_back({std::move(task), key});
  }
  wake_.notify_one();
}

void Workers::work(const std::stop_token& stop) {
  for (;;) {
    std::unique_lock lock(mutex_);
    if (!wake_.wait(lock, stop, [this] { return !tasks_.empty(); })) return;
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task.run();
    if (task.key) release(*task.key);
  }
}

// The next in line has waited already, so it goes first.
void Workers::release(size_t key) {
  const std::scoped_lock lock(mutex_);
  std::deque<Task>& followers = followers_.at(key);
  if (followers.empty()) {
    followers_.erase(key);
    return;
  }
  tasks_.push_front(std::move(followers.front()));
  followers.pop_front();
}

}  // namespace quire::server
