#include "serving/beam_search_tree.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <string>
#include <utility>

namespace quire::serving {
namespace {

// Sums must stay comparable, whatever the model gives. NaN is the least likely.
double orderly(float logprob) {
  return std::isnan(logprob) ? -std::numeric_limits<double>::infinity() : std::min(logprob, 0.0F);
}

}  // namespace

bool BeamTree::Text::meets_stop(TokenId token) {
  std::string unused;
  return stops.push(detokenizer.push(token), true, unused).has_value();
}

BeamTree::BeamTree(const Request& request, engine::Request plan, const StopScanner& stops,
                   const text::Tokenizer* tokenizer)
    : plan_(std::move(plan)),
      width_(request.choices),
      length_penalty_(request.length_penalty),
      reported_alternatives_(std::max(plan_.sampling.logprobs, 0)),
      live_(1) {
  std::ranges::sort(plan_.stop_tokens);
  if (!request.stop_strings.empty())
    live_.front().text = {{*tokenizer, plan_.prompt, request.skip_special_tokens}, stops};
}

std::vector<std::vector<TokenId>> BeamTree::live() const {
  std::vector<std::vector<TokenId>> beams;
  for (const Beam& beam : live_) {
    std::vector<TokenId>& tokens = beams.emplace_back(plan_.prompt);
    for (int node = beam.node; node != kRoot; node = nodes_[node].parent)
      tokens.push_back(nodes_[node].scored.token);
    std::reverse(tokens.begin() + std::ssize(plan_.prompt), tokens.end());
  }
  return beams;
}

void BeamTree::advance(std::span<const engine::ScoredToken> next) {
  ++steps_;
  std::vector<Beam> survivors;
  for (const Extension& extension : extensions(next)) {
    const std::span alternatives(next[extension.beam].alternatives);
    const TokenId token = alternatives[extension.rank].token;
    std::optional<Text> text = live_[extension.beam].text;
    const auto finish = [&](int length, engine::Finish reason) {
      if (const double own = cost(extension.logprob, length); would_place(own))
        place({add_node(extension, alternatives), own, reason});
    };
    if (std::ranges::binary_search(plan_.stop_tokens, token)) {
      finish(steps_ - 1, engine::Finish::stop_token);
    } else if ((text && text->meets_stop(token)) || steps_ == plan_.max_tokens) {
      finish(steps_, engine::Finish::length);  // Whoever decodes it meets the stop string again.
    } else if (survivors.size() < width_) {
      survivors.push_back({add_node(extension, alternatives), extension.logprob, std::move(text)});
    }
  }
  live_ = std::move(survivors);
  if (!can_improve()) live_.clear();
}

std::vector<engine::Update> BeamTree::results() const {
  std::vector<engine::Update> results;
  for (const Finished& each : finished_) {
    engine::Update& result = results.emplace_back(engine::Update{.finish = each.finish});
    for (int node = each.node; node != kRoot; node = nodes_[node].parent)
      result.tokens.push_back(nodes_[node].scored);
    std::ranges::reverse(result.tokens);
  }
  return results;
}

// The likeliest first.
std::vector<BeamTree::Extension> BeamTree::extensions(
    std::span<const engine::ScoredToken> next) const {
  std::vector<Extension> all;
  for (int beam = 0; beam < std::ssize(live_); ++beam) {
    const std::span alternatives(next[beam].alternatives);
    const int count =
        std::min(candidates(static_cast<int>(width_)), static_cast<int>(alternatives.size()));
    for (int rank = 0; rank < count; ++rank)
      all.push_back({beam, rank, live_[beam].logprob + orderly(alternatives[rank].logprob)});
  }
  std::ranges::stable_sort(all, std::greater(), &Extension::logprob);
  return all;
}

int BeamTree::add_node(const Extension& extension, std::span<const TokenLogprob> alternatives) {
  const TokenLogprob& chosen = alternatives[extension.rank];
  const std::span reported = alternatives.first(reported_alternatives_);
  nodes_.push_back({live_[extension.beam].node,
                    {.token = chosen.token,
                     .logprob = chosen.logprob,
                     .rank = extension.rank + 1,
                     .alternatives = {reported.begin(), reported.end()}}});
  return static_cast<int>(nodes_.size()) - 1;
}

// The logarithm of minus the score, which no penalty can overflow. Lower is better.
double BeamTree::cost(double logprob, int output_tokens) const {
  const auto length = static_cast<double>(std::ssize(plan_.prompt) + output_tokens);
  return std::log(-logprob) - length_penalty_ * std::log(length);
}

bool BeamTree::would_place(double cost) const {
  return finished_.size() < width_ || cost < finished_.back().cost;
}

void BeamTree::place(const Finished& result) {
  finished_.insert(std::ranges::upper_bound(finished_, result.cost, {}, &Finished::cost), result);
  if (finished_.size() > width_) finished_.pop_back();
}

// No token makes a beam likelier, so only its length can still help it.
bool BeamTree::can_improve() const {
  const int best_length = length_penalty_ > 0 ? plan_.max_tokens : steps_;
  return !live_.empty() && would_place(cost(live_.front().logprob, best_length));
}

}  // namespace quire::serving
