#include "serving/media/allowance.h"

#include <chrono>

#include "base/error.h"

namespace quire::serving {

Allowance::Share Allowance::wait_for(int64_t amount, const std::function<bool()>& is_cancelled) {
  constexpr std::chrono::milliseconds kBetweenLooks{200};
  for (;;) {
    if (is_cancelled && is_cancelled()) throw Error("its request has been given up");
    std::unique_lock lock(state_->mutex);
    if (state_->returned.wait_for(lock, kBetweenLooks, [&] { return state_->left > 0; }))
      return share_of(amount);
  }
}

Allowance::Share Allowance::take(int64_t amount) {
  const std::scoped_lock lock(state_->mutex);
  return share_of(amount);
}

Allowance::Share Allowance::share_of(int64_t amount) {
  state_->left -= amount;
  return {nullptr, [state = state_, amount](void* /*nothing*/) {
            const std::scoped_lock lock(state->mutex);
            state->left += amount;
            state->returned.notify_all();
          }};
}

}  // namespace quire::serving
