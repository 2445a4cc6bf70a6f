#include "server/workers.h"

#include <utility>

namespace quire::server {

namespace {

thread_local Workers* current = nullptr;

}  // namespace

Workers::Workers(int count, int most_aside) : count_(count), most_aside_(most_aside) {
  for (int i = 0; i < count; ++i) add_thread();
}

Workers::~Workers() {
  const std::scoped_lock lock(mutex_);
  is_closing_ = true;  // No thread is added while they are joined.
}

void Workers::add_thread() {
  threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

Workers::Aside::Aside(bool is_wanted) {
  if (!is_wanted || current == nullptr) return;
  const std::scoped_lock lock(current->mutex_);
  if (current->aside_ == current->most_aside_ || current->is_closing_) return;
  if (std::ssize(current->threads_) <= current->count_ + current->aside_) current->add_thread();
  workers_ = current;
  ++workers_->aside_;
  --workers_->busy_;
  workers_->wake_.notify_one();
}

Workers::Aside::~Aside() {
  if (workers_ == nullptr) return;
  const std::scoped_lock lock(workers_->mutex_);
  --workers_->aside_;
  ++workers_->busy_;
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
  current = this;
  for (;;) {
    std::unique_lock lock(mutex_);
    if (!wake_.wait(lock, stop, [this] { return !tasks_.empty() && busy_ < count_; })) return;
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    ++busy_;
    lock.unlock();
    task.run();
    if (task.key) release(*task.key);
    const std::scoped_lock again(mutex_);
    --busy_;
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
