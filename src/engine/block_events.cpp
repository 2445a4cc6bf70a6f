#include "engine/block_events.h"

#include <span>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace quire::engine {
namespace {

using nlohmann::json;

Digest digest_of(Sha256& hash, const json& value) {
  const std::vector<uint8_t> bytes = json::to_cbor(value);
  return hash.update(std::as_bytes(std::span(bytes))).finish();
}

BlockHash low_bits(const Digest& digest) {
  BlockHash hash = 0;
  for (const uint8_t byte : std::span(digest).last<sizeof hash>()) hash = hash << 8 | byte;
  return hash;
}

}  // namespace

BlockLog::BlockLog(const SchedulerConfig& config) : page_size_(config.limits.page_size) {
  if (config.block_seed) root_ = digest_of(hash_, *config.block_seed);
}

// SHA-256 of canonical CBOR, which routers can compute for themselves.
Digest BlockLog::extend(const Digest& parent, const Sequence& sequence, int entry) {
  json tokens = json::array();
  for (const TokenId token : sequence.tokens().subspan(size_t{1} * entry * page_size_, page_size_))
    tokens.push_back(raw(token));
  json extras;
  if (sequence.adapter()) extras.push_back(sequence.adapter()->name);
  const auto name_of = [](const MediaItem& item) {
    return fmt::format("{:02x}", fmt::join(item.digest, ""));
  };
  const int first = entry * page_size_;
  for (const Insert& insert : sequence.media().within({first, page_size_}))
    extras.push_back(json::array({name_of(*insert.item), insert.position - first}));
  if (entry == 0 && sequence.media().source) extras.push_back(name_of(*sequence.media().source));
  if (entry == 0 && !sequence.salt().empty()) extras.push_back(sequence.salt());
  return digest_of(hash_,
                   json::array({json::binary({parent.begin(), parent.end()}), tokens, extras}));
}

std::optional<BlockEvent> BlockLog::describe(Sequence& sequence, int entry) {
  if (!root_) return std::nullopt;
  std::vector<Digest>& chain = sequence.public_chain;
  for (auto next = static_cast<int>(chain.size()); next <= entry; ++next)
    chain.push_back(extend(next == 0 ? *root_ : chain.back(), sequence, next));
  const auto tokens = sequence.tokens().subspan(size_t{1} * entry * page_size_, page_size_);
  return BlockEvent{.kind = BlockEvent::Kind::stored,
                    .hashes = {low_bits(chain[entry])},
                    .parent = entry > 0 ? std::optional(low_bits(chain[entry - 1])) : std::nullopt,
                    .tokens = {tokens.begin(), tokens.end()},
                    .adapter = sequence.adapter() ? sequence.adapter()->name : ""};
}

void BlockLog::add(BlockEvent event) {
  if (!root_) return;
  BlockEvent* last = events_.empty() ? nullptr : &events_.back();
  const bool goes_on = last != nullptr && last->kind == event.kind &&
                       last->on_host == event.on_host &&
                       (event.tokens.empty() || event.parent == last->hashes.back());
  if (!goes_on) return events_.push_back(std::move(event));
  append(last->hashes, event.hashes);
  append(last->tokens, event.tokens);
}

}  // namespace quire::engine
