#include "backends/cpu/router.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace quire::cpu {
namespace {

constexpr float kLowest = std::numeric_limits<float>::lowest();

// The index of the first of the largest, which then cannot be taken again.
int take_best(std::span<float> merits) {
  const auto best = std::ranges::max_element(merits);
  *best = -kInfinity;
  return static_cast<int>(best - merits.begin());
}

}  // namespace

void Router::choose(const Routing& routing, const Weights& weights, const Kernels& kernels,
                    std::span<const float> logits, std::span<Choice> chosen) {
  scores_.resize(logits.size());
  if (routing.sigmoid) {
    kernels.activate(logits, kSigmoid, nullptr, scores_.data());
  } else {
    kernels.exponentiate(logits, kernels.largest(logits), 1, -kInfinity, scores_.data());
    kernels.scale(scores_, 1 / std::accumulate(scores_.begin(), scores_.end(), 0.F),
                  scores_.data());
  }
  merits_ = scores_;
  const float* bias = weights.floats(routing.choice_bias);
  for (size_t i = 0; i < merits_.size(); ++i) {
    merits_[i] = std::max(kLowest, merits_[i] + (bias != nullptr ? bias[i] : 0));
  }
  if (routing.groups > 1) keep_best_groups(routing);

  float sum = 1e-20F;
  for (Choice& choice : chosen) {
    choice.expert = take_best(merits_);
    sum += choice.share = scores_[choice.expert];
  }
  const float* scales = weights.floats(routing.expert_scales);
  for (Choice& choice : chosen) {
    choice.share *= routing.scale / (routing.renormalizes ? sum : 1);
    if (scales != nullptr) choice.share *= scales[choice.expert];
  }
}

void Router::keep_best_groups(const Routing& routing) {
  const size_t size = merits_.size() / routing.groups;
  const auto members = [&](size_t group) { return std::span(merits_).subspan(group * size, size); };
  of_groups_.assign(routing.groups, 0);
  for (int group = 0; group < routing.groups; ++group) {
    votes_.assign(members(group).begin(), members(group).end());
    for (int vote = 0; vote < routing.group_votes; ++vote) {
      of_groups_[group] = std::max(kLowest, of_groups_[group] + members(group)[take_best(votes_)]);
    }
  }
  for (int i = 0; i < routing.chosen_groups; ++i) take_best(of_groups_);
  for (int group = 0; group < routing.groups; ++group) {
    if (of_groups_[group] >= kLowest) std::ranges::fill(members(group), -kInfinity);
  }
}

}  // namespace quire::cpu
