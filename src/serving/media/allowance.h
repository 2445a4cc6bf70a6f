#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

namespace quire::serving {

// An amount that threads take shares of, such as turns or bytes. The last share may overdraw it.
class Allowance {
 public:
  using Share = std::shared_ptr<void>;  // It is given back when it ends, which may be after this.

  explicit Allowance(int64_t amount) : state_(std::make_shared<State>(amount)) {}

  // Waits until some is left. Throws an Error once `is_cancelled`, which may be empty, says so.
  Share wait_for(int64_t amount, const std::function<bool()>& is_cancelled);
  Share take(int64_t amount);

 private:
  struct State {
    explicit State(int64_t amount) : left(amount) {}

    int64_t left;
    std::mutex mutex;
    std::condition_variable returned;
  };

  Share share_of(int64_t amount);  // With the lock held.

  std::shared_ptr<State> state_;
};

}  // namespace quire::serving
