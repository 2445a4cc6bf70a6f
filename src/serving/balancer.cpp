#include "serving/balancer.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "engine/page_pool.h"

namespace quire::serving {
namespace {

constexpr size_t kBlockTokens = 32;
// What an open sequence weighs, in tokens of a prompt. A shared prefix of 2,000 tokens thus draws
// requests to one replica until it has about 16 more than another, which then learns it too.
constexpr int64_t kSequenceWeight = 128;

size_t blocks_in_cache(const engine::SchedulerConfig& config) {
  return (size_t{1} * config.pages + config.host_pages) * config.limits.page_size /
         std::max<size_t>(config.layout.windows.size(), 1) / kBlockTokens;
}

}  // namespace

Balancer::Balancer(int replicas, const engine::SchedulerConfig& config)
    : shares_prefixes_(config.prefix_caching && replicas > 1),
      most_marks_(blocks_in_cache(config) / 2),
      loads_(replicas) {}

Balancer::Marks Balancer::mark(const engine::Request& request) const {
  Marks marks;
  if (const auto& source = request.media.source) {
    marks.source = engine::FirstWord()(source->digest);
    marks.source_patches = source->patch_count();
  }
  if (!shares_prefixes_) return marks;
  const std::hash<std::string_view> hash;
  uint64_t mark = hash(request.cache_salt) + (request.adapter ? request.adapter->serial : 0);
  mark ^= marks.source;
  for (size_t first = 0; first + kBlockTokens < request.prompt.size(); first += kBlockTokens) {
    mark = scramble(mark) ^ hash({reinterpret_cast<const char*>(&request.prompt[first]),
                                  kBlockTokens * sizeof(TokenId)});
    for (const engine::Insert& insert :
         request.media.within({static_cast<int>(first), kBlockTokens}))
      mark = scramble(mark) ^ engine::FirstWord()(insert.item->digest);
    marks.blocks.push_back(mark);
  }
  return marks;
}

int Balancer::tokens_to_compute(const Load& load, const Marks& marks, int tokens) {
  const auto missing = std::ranges::partition_point(
      marks.blocks, [&](uint64_t mark) { return load.was_sent(mark); });
  if (!load.was_sent(marks.source)) tokens += marks.source_patches;
  return tokens - static_cast<int>((missing - marks.blocks.begin()) * kBlockTokens);
}

Balancer::Choice Balancer::choose(const Marks& marks, int tokens, std::optional<int> replica) {
  const auto cost = [&](const Load& load) {
    return std::pair(
        load.tokens + kSequenceWeight * load.sequences + tokens_to_compute(load, marks, tokens),
        load.last_chosen);
  };
  Load& load = replica ? loads_[*replica] : *std::ranges::min_element(loads_, {}, cost);
  const Choice choice{static_cast<int>(&load - loads_.data()),
                      tokens_to_compute(load, marks, tokens)};
  load.tokens += choice.tokens;
  ++load.sequences;
  load.last_chosen = ++choices_;
  if (load.sent[0].size() > most_marks_) load.sent[1] = std::exchange(load.sent[0], {});
  load.sent[0].insert(marks.blocks.begin(), marks.blocks.end());
  if (marks.source_patches > 0) load.sent[0].insert(marks.source);
  return choice;
}

void Balancer::forget_prefixes() {
  for (Load& load : loads_) load.sent = {};
}

}  // namespace quire::serving
