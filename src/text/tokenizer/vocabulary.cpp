#include "text/tokenizer/vocabulary.h"

#include <bit>
#include <functional>

#include <fmt/core.h>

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

Vocabulary::Vocabulary(std::span<const std::string_view> spellings) {
  entries_.reserve(spellings.size());
  slots_.resize(std::bit_ceil(2 * spellings.size()));
  for (const std::string_view spelling : spellings) add(spelling, TokenId{count()});
}

void Vocabulary::add(std::string_view spelling, TokenId id) {
  const uint32_t hash = hash_of(spelling);
  slots_[slot_of(spelling, hash)] = {hash, count()};

  if (raw(id) >= size()) entry_of_id_.resize(raw(id) + 1, kNone);
  entry_of_id_[raw(id)] = count();
  entries_.push_back({std::string(spelling), id});
}

// The slot that holds the spelling, or else the free one where it belongs.
size_t Vocabulary::slot_of(std::string_view spelling, uint32_t hash) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = hash & mask;
  for (; slots_[slot].entry != kNone; slot = (slot + 1) & mask) {
    if (slots_[slot].hash == hash && entries_[slots_[slot].entry].spelling == spelling) break;
  }
  return slot;
}

std::optional<TokenId> Vocabulary::find(std::string_view spelling) const {
  const int32_t entry = slots_[slot_of(spelling, hash_of(spelling))].entry;
  return entry == kNone ? std::nullopt : std::optional(entries_[entry].id);
}

std::array<std::optional<TokenId>, 256> Vocabulary::byte_tokens() const {
  std::array<std::optional<TokenId>, 256> tokens;
  for (size_t byte = 0; byte < tokens.size(); ++byte) {
    tokens[byte] = find(fmt::format("<0x{:02X}>", byte));
  }
  return tokens;
}

std::optional<std::string_view> Vocabulary::spelling(TokenId token) const {
  if (raw(token) < 0 || raw(token) >= size() || entry_of_id_[raw(token)] == kNone) {
    return std::nullopt;
  }
  return entries_[entry_of_id_[raw(token)]].spelling;
}

}  // namespace quire::text::tokenizer
