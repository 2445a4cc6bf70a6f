#pragma once

#include <array>
#include <cstdint>

namespace quire::engine {

// Learns from the times of steps what speculation costs. That depends on the device, the weights'
// format, the experts and the load, so no formula would be safe.
//
// For each range of batch sizes, a Kalman filter fits time = plain + drafts * a + passes * b.
class StepCosts {
 public:
  // Of a step in which every row decodes.
  struct Work {
    int rows = 0;
    int drafts = 0;
    int passes = 0;  // Of a drafter.
  };

  // In steps without speculation.
  struct Prices {
    double draft;
    double pass;
  };

  explicit StepCosts(int doubling_tokens) : doubling_tokens_(doubling_tokens) {}

  void observe(const Work& work, double seconds);
  // A price is learnt only by paying it, so it starts low. But a step with a prompt teaches
  // nothing, and its arithmetic leaves no slack, so a draft costs a busy server at least what a
  // token does.
  Prices prices(int rows, bool is_busy) const;

  // Counts a step, and says whether it should do without speculation. If every step did the same
  // work, the times would not tell the prices apart.
  bool is_due_plain_step(int rows);

 private:
  using Vector = std::array<double, 3>;

  struct Fit {
    Vector seconds{};  // Plain, a and b.
    std::array<Vector, 3> covariance{};
    uint64_t steps = 0;
  };

  double token_price(int rows) const { return 1.0 / (doubling_tokens_ + rows); }

  int doubling_tokens_;
  std::array<Fit, 32> fits_;  // By the bit width of one less than the rows.
};

}  // namespace quire::engine
