#include "media/deadline.h"

#include "base/error.h"

namespace quire::media {

std::chrono::milliseconds Deadline::time_left() const {
  if (is_cancelled_ && is_cancelled_()) throw Error("its decoding was cancelled");
  const auto spent =
      std::chrono::floor<std::chrono::milliseconds>(std::chrono::steady_clock::now() - start_);
  if (spent >= time_)
    throw Error("decoding it takes longer than {:g} s", static_cast<double>(time_.count()) / 1000);
  return time_ - spent;
}

}  // namespace quire::media
