#include "base/thread_pool.h"

#include <chrono>
#include <system_error>
#include <utility>

#include <pthread.h>

#include "base/error.h"

namespace quire {
namespace {

// Long enough to bridge the gap between two ops or two steps, and far shorter than a time slice.
constexpr std::chrono::microseconds kSpinTime{200};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

void ThreadPool::Stretch::assign(int first, int end) {
  bounds_.store({first, end}, std::memory_order_release);
}

std::optional<int> ThreadPool::Stretch::take(bool from_front) {
  Bounds seen = bounds_.load(std::memory_order_relaxed);
  while (seen.first < seen.end) {
    const Bounds rest =
        from_front ? Bounds{seen.first + 1, seen.end} : Bounds{seen.first, seen.end - 1};
    if (bounds_.compare_exchange_weak(seen, rest)) return from_front ? seen.first : rest.end;
  }
  return std::nullopt;
}

template <typename Condition>
void ThreadPool::WaitingRoom::wait_until(const Condition& holds) {
  if (holds()) return;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int spin = 0; spin < 32; ++spin) {
      relax();
      if (holds()) return;
    }
  } while (std::chrono::steady_clock::now() < deadline);

  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, holds);
  --sleepers_;
}

void ThreadPool::WaitingRoom::wake_all() {
  if (sleepers_ == 0) return;
  // Whoever is between checking its condition and falling asleep holds the mutex.
  mutex_.lock();
  mutex_.unlock();
  changed_.notify_all();
}

ThreadPool::ThreadPool(int threads, std::vector<int> processors)
    : processors_(std::move(processors)), stretches_(threads) {
  QUIRE_CHECK(threads > 0);
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    throw Error("cannot start {} threads: {}", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  idle_workers_.wake_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int count, Loop loop) {
  if (count <= 1 || workers_.empty()) {
    for (int index = 0; index < count; ++index) loop.call(loop.context, index, 0);
    return;
  }
  loop_ = loop;
  unfinished_ = count;
  const auto boundary = [&](int thread) {
    return static_cast<int>((int64_t{count} * thread + size() - 1) / size());
  };
  for (int thread = 0; thread < size(); ++thread) {
    stretches_[thread].assign(boundary(thread), boundary(thread + 1));
  }
  ++loops_begun_;
  idle_workers_.wake_all();

  work(0);
  caller_.wait_until([&] { return unfinished_ == 0; });
  if (failed_) {
    failed_ = false;
    std::rethrow_exception(std::exchange(failure_, nullptr));
  }
}

std::optional<int> ThreadPool::processor_of(int thread) const {
  if (processors_.empty()) return std::nullopt;
  return processors_[thread % processors_.size()];
}

void ThreadPool::serve(int thread) {
  pthread_setname_np(pthread_self(), "quire-compute");
  const Pin pin(processor_of(thread));
  uint64_t seen = 0;
  while (true) {
    idle_workers_.wait_until([&] { return loops_begun_ != seen || stopping_; });
    if (stopping_) return;
    seen = loops_begun_;
    work(thread);
  }
}

void ThreadPool::work(int thread) {
  const uint64_t loop = loops_begun_;
  for (int offset = 0; offset < size() && loops_begun_ == loop; ++offset) {
    Stretch& stretch = stretches_[(thread + offset) % size()];
    int finished = 0;
    while (const std::optional<int> index = stretch.take(offset == 0)) {
      attempt(*index, thread);
      ++finished;
    }
    if (finished > 0 && unfinished_.fetch_sub(finished) == finished) {
      caller_.wake_all();
      return;
    }
  }
}

void ThreadPool::attempt(int index, int thread) {
  if (failed_) return;
  try {
    loop_.call(loop_.context, index, thread);
  } catch (...) {
    if (!failed_.exchange(true)) failure_ = std::current_exception();
  }
}

}  // namespace quire
