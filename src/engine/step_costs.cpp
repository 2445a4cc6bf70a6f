#include "engine/step_costs.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace quire::engine {
namespace {

// Standard deviations, as shares of a step.
constexpr double kNoise = 0.05;
constexpr double kPlainDrift = 0.01;  // Contexts grow, and rows come and go.
constexpr double kPriceDrift = 0.01;  // As a share of the assumed price.
// A step that is further off than this many deviations met a stall.
constexpr double kMostSurprise = 3;
// A price that is too high keeps itself from being measured again, so it fades.
constexpr double kFading = 0.001;
// Before anything is measured. The first is a share of a token's price.
constexpr double kFirstDraft = 0.25;
constexpr double kFirstPass = 0.03;
constexpr double kFirstDoubt = 10;
constexpr uint64_t kPlainPeriod = 128;

size_t range_of(int rows) { return std::bit_width(static_cast<unsigned>(rows - 1)); }

double square(double x) { return x * x; }

template <typename Vector>
double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

void StepCosts::observe(const Work& work, double seconds) {
  auto& [fitted, covariance, steps] = fits_[range_of(work.rows)];
  const Vector amounts{1, static_cast<double>(work.drafts), static_cast<double>(work.passes)};
  const Vector shares{1, kFirstDraft * token_price(work.rows), kFirstPass};
  if (fitted[0] <= 0) {
    for (size_t i = 0; i < shares.size(); ++i) {
      fitted[i] = shares[i] * seconds / dot(shares, amounts);
      covariance[i] = {};
      covariance[i][i] = square((i == 0 ? 1 : kFirstDoubt) * fitted[i]);
    }
  }
  covariance[0][0] += square(kPlainDrift * fitted[0]);
  for (size_t i = 1; i < shares.size(); ++i) {
    const double prior = shares[i] * fitted[0];
    covariance[i][i] += square(kPriceDrift * std::max(prior, fitted[i]));
    if (amounts[i] == 0) fitted[i] += kFading * (prior - fitted[i]);
  }

  Vector spread;
  for (size_t i = 0; i < spread.size(); ++i) spread[i] = dot(covariance[i], amounts);
  const double expected = dot(fitted, amounts);
  const double variance = dot(spread, amounts) + square(kNoise * expected);
  const double bound = kMostSurprise * std::sqrt(variance);
  const double surprise = std::clamp(seconds - expected, -bound, bound);
  for (size_t i = 0; i < spread.size(); ++i) {
    fitted[i] += spread[i] * surprise / variance;
    for (size_t j = 0; j < spread.size(); ++j) covariance[i][j] -= spread[i] * spread[j] / variance;
  }
}

StepCosts::Prices StepCosts::prices(int rows, bool is_busy) const {
  const Vector& fitted = fits_[range_of(rows)].seconds;
  const Prices known = fitted[0] > 0 ? Prices{fitted[1] / fitted[0], fitted[2] / fitted[0]}
                                     : Prices{kFirstDraft * token_price(rows), kFirstPass};
  // Nothing is free, whatever the noise says.
  return {std::max(known.draft, token_price(rows) * (is_busy ? 1 : kFirstDraft / 2)),
          std::max(known.pass, kFirstPass / 2)};
}

bool StepCosts::is_due_plain_step(int rows) {
  const uint64_t step = ++fits_[range_of(rows)].steps;
  return step % kPlainPeriod == 0 || (step >= 4 && std::has_single_bit(step));
}

}  // namespace quire::engine
