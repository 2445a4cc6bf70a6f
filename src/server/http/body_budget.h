#pragma once

#include <atomic>
#include <cstddef>

namespace quire::server::http {

// Larger bodies get less of the budget and fewer workers, so that they cannot crowd out the rest.
inline constexpr size_t kSmallBodyBytes = size_t{256} << 10;

// Bounds the bytes of all the bodies that are arriving, waiting for a worker, or being read by one.
class BodyBudget {
 public:
  // One body's part. One thread grows them all, and any may destroy one.
  class Share {
   public:
    explicit Share(BodyBudget& budget) : budget_(budget) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { budget_.used_ -= bytes_; }

    // Whether there was room.
    [[nodiscard]] bool grow_to(size_t bytes) {
      const size_t more = bytes - bytes_;
      const size_t bound = bytes > kSmallBodyBytes ? kBoundForLarge : kBoundForSmall;
      if (more > 0 && budget_.used_ + more > bound) return false;
      budget_.used_ += more;
      bytes_ = bytes;
      return true;
    }

   private:
    BodyBudget& budget_;
    size_t bytes_ = 0;
  };

 private:
  static constexpr size_t kBoundForLarge = size_t{256} << 20;
  static constexpr size_t kBoundForSmall = size_t{512} << 20;

  std::atomic<size_t> used_ = 0;
};

}  // namespace quire::server::http
