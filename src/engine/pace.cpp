#include "engine/pace.h"

#include <algorithm>
#include <vector>

namespace quire::engine {
namespace {

constexpr double kRecovery = 0.002;
// Prices and odds are estimates, so a smaller gain is not worth the risk.
constexpr double kLeastGain = 1.03;
// Each round starts from the best rate so far, and two leave little to gain.
constexpr int kRounds = 2;

}  // namespace

void Odds::learn(int right, bool missed, double weight) {
  if (right == 0 && !missed) return;
  first += weight * ((right > 0 ? 1 : 0) - first);
  for (int i = 1; i < right; ++i) next += weight / 2 * (1 - next);
  if (right > 0 && missed) next -= weight / 2 * next;
}

void Odds::recover() {
  constexpr Odds kFresh;
  first += kRecovery * std::max(kFresh.first - first, 0.0);
  next += kRecovery * std::max(kFresh.next - next, 0.0);
}

int Odds::drafts_above(double threshold, int most) const {
  int count = 0;
  double chance = first;
  for (; count < most && chance >= threshold; ++count) chance *= next;
  return count;
}

// A draft pays if its chance is more than the tokens that its time would yield at the step's rate.
Pace choose_pace(std::span<const Odds> rows, StepCosts::Prices prices, int most) {
  const auto plain = static_cast<double>(rows.size());
  double best_rate = plain * kLeastGain;
  Pace best{prices.draft * best_rate};
  std::vector<double> chances(rows.size());
  for (int round = 0; round < kRounds; ++round) {
    const double threshold = prices.draft * best_rate;
    std::ranges::transform(rows, chances.begin(), &Odds::first);
    double tokens = plain;
    double time = 1;
    for (int length = 1; length <= most && std::ranges::max(chances) >= threshold; ++length) {
      for (size_t i = 0; i < rows.size(); ++i) {
        if (chances[i] < threshold) continue;
        tokens += chances[i];
        time += prices.draft;
        chances[i] *= rows[i].next;
      }
      time += prices.pass;
      if (tokens / time <= best_rate) continue;
      best_rate = tokens / time;
      best = {threshold, length};
    }
  }
  return best;
}

}  // namespace quire::engine
