#include "text/tokenizer/merges.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <queue>

#include "base/error.h"

namespace quire::text::tokenizer {
namespace {

constexpr uint64_t pack(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

}  // namespace

Merges::Merges(size_t capacity) : slots_(std::bit_ceil(2 * capacity + 1)) {}

void Merges::add(TokenId left, TokenId right, TokenId joined) {
  QUIRE_CHECK(2 * size_t{count_} < slots_.size());
  const uint64_t pair = pack(raw(left), raw(right));
  slots_[slot_of(pair)] = {pair, {count_++, joined}};
}

size_t Merges::slot_of(uint64_t pair) const {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const size_t mask = slots_.size() - 1;
  size_t slot = (pair * kGoldenRatio >> 36) & mask;
  while (slots_[slot].pair != pair && slots_[slot].rule.rank != kNever) slot = (slot + 1) & mask;
  return slot;
}

Merges::Rule Merges::find(TokenId left, TokenId right) const {
  return slots_[slot_of(pack(raw(left), raw(right)))].rule;
}

size_t Merges::apply(std::span<TokenId> tokens) const {
  if (tokens.size() < 2) return tokens.size();
  return tokens.size() <= kLongestScanned ? apply_by_scanning(tokens) : apply_with_heap(tokens);
}

size_t Merges::apply_by_scanning(std::span<TokenId> tokens) const {
  std::array<Rule, kLongestScanned> rules;  // Rule i joins tokens i and i + 1.
  size_t pairs = tokens.size() - 1;
  for (size_t i = 0; i < pairs; ++i) rules[i] = find(tokens[i], tokens[i + 1]);

  while (pairs > 0) {
    const size_t best =
        std::ranges::min_element(rules.begin(), rules.begin() + pairs, {}, &Rule::rank) -
        rules.begin();
    if (rules[best].rank == kNever) break;
    tokens[best] = rules[best].joined;
    for (size_t i = best + 1; i < pairs; ++i) {
      tokens[i] = tokens[i + 1];
      rules[i] = rules[i + 1];
    }
    --pairs;
    if (best > 0) rules[best - 1] = find(tokens[best - 1], tokens[best]);
    if (best < pairs) rules[best] = find(tokens[best], tokens[best + 1]);
  }
  return pairs + 1;
}

size_t Merges::apply_with_heap(std::span<TokenId> tokens) const {
  struct Link {
    uint32_t previous;
    uint32_t next;
    Rule rule;  // For this token and the next.
  };
  const auto end = static_cast<uint32_t>(tokens.size());
  std::vector<Link> links(end);
  // Rank above position. An entry is stale once its link has another rule.
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> candidates;
  const auto consider = [&](uint32_t at) {
    Link& link = links[at];
    link.rule = link.next == end ? Rule{} : find(tokens[at], tokens[link.next]);
    if (link.rule.rank != kNever) candidates.push(pack(link.rule.rank, at));
  };
  for (uint32_t at = 0; at < end; ++at) {
    links[at] = {at - 1, at + 1, {}};
    consider(at);
  }

  while (!candidates.empty()) {
    const uint64_t best = candidates.top();
    candidates.pop();
    const auto at = static_cast<uint32_t>(best);
    Link& link = links[at];
    if (best != pack(link.rule.rank, at)) continue;

    tokens[at] = link.rule.joined;
    links[link.next].rule = {};
    link.next = links[link.next].next;
    if (link.next != end) links[link.next].previous = at;
    if (at != 0) consider(link.previous);
    consider(at);
  }

  size_t count = 0;
  for (uint32_t at = 0; at != end; at = links[at].next) tokens[count++] = tokens[at];
  return count;
}

}  // namespace quire::text::tokenizer
