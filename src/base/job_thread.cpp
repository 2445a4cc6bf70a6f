#include "base/job_thread.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <utility>

namespace quire {

struct JobThread::Queue {
  void add(Job job, Clock::duration delay) {
    {
      const std::scoped_lock lock(mutex);
      if (stopping) return;
      jobs.emplace(Clock::now() + delay, std::move(job));
    }
    wake.notify_one();
  }

  void run() {
    std::unique_lock lock(mutex);
    for (;;) {
      if (!jobs.empty() && jobs.begin()->first <= Clock::now()) {
        Job job = std::move(jobs.extract(jobs.begin()).mapped());
        lock.unlock();
        std::exchange(job, nullptr)();
        lock.lock();
      } else if (stopping) {
        return;
      } else if (jobs.empty()) {
        wake.wait(lock);
      } else {
        wake.wait_until(lock, Clock::time_point(jobs.begin()->first));
      }
    }
  }

  std::mutex mutex;
  std::condition_variable wake;
  std::multimap<Clock::time_point, Job> jobs;
  bool stopping = false;
};

JobThread::JobThread() : queue_(std::make_shared<Queue>()), thread_(&Queue::run, queue_.get()) {}

JobThread::~JobThread() {
  {
    const std::scoped_lock lock(queue_->mutex);
    queue_->stopping = true;
  }
  queue_->wake.notify_one();
  thread_.join();
  queue_->jobs.clear();
}

void JobThread::add(Job job, Clock::duration delay) { queue_->add(std::move(job), delay); }

std::function<void(JobThread::Job)> JobThread::poster() const {
  return [queue = queue_](Job job) { queue->add(std::move(job), {}); };
}

}  // namespace quire
