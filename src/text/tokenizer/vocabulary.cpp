#include "text/tokenizer/vocabulary.h"

#include <bit>
#include <functional>

namespace quire::text::tokenizer {
namespace {

uint32_t hash_of(std::string_view spelling) {
  return static_cast<uint32_t>(std::hash<std::string_view>{}(spelling));
}

}  // namespace

Vocabulary::Vocabulary(Node node) {
  const auto members = node.members();
  if (members.empty()) node.fail("has no tokens");
  entries_.reserve(members.size());
  slots_.resize(std::bit_ceil(2 * members.size()));
  for (const auto& [spelling, id] : members) add(spelling, TokenId{id.integer(0, kLargestId)});
}

void Vocabulary::add(std::string_view spelling, TokenId id) {
  const uint32_t hash = hash_of(spelling);
  const size_t mask = slots_.size() - 1;
  size_t slot = hash & mask;
  while (slots_[slot].entry != kNone) slot = (slot + 1) & mask;
  slots_[slot] = {hash, count()};

  if (raw(id) >= size()) entry_of_id_.resize(raw(id) + 1, kNone);
  entry_of_id_[raw(id)] = count();
  entries_.push_back({std::string(spelling), id});
}

std::optional<TokenId> Vocabulary::find(std::string_view spelling) const {
  const uint32_t hash = hash_of(spelling);
  const size_t mask = slots_.size() - 1;
  for (size_t slot = hash & mask; slots_[slot].entry != kNone; slot = (slot + 1) & mask) {
    if (slots_[slot].hash != hash) continue;
    const Entry& entry = entries_[slots_[slot].entry];
    if (entry.spelling == spelling) return entry.id;
  }
  return std::nullopt;
}

std::optional<std::string_view> Vocabulary::spelling(TokenId token) const {
  if (raw(token) < 0 || raw(token) >= size() || entry_of_id_[raw(token)] == kNone) {
    return std::nullopt;
  }
  return entries_[entry_of_id_[raw(token)]].spelling;
}

}  // namespace quire::text::tokenizer
