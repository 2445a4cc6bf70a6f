#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/ids.h"
#include "text/tokenizer/document.h"

namespace quire::text::tokenizer {

// Tables are indexed by id, so one wild id in a damaged file must not size them.
inline constexpr int kLargestId = (1 << 22) - 1;

// The tokens of a model, without the added ones.
class Vocabulary {
 public:
  struct Entry {
    std::string spelling;
    TokenId id;
  };

  // Reads an object from spellings to ids.
  explicit Vocabulary(Node node);
  // In the order of their ids. A spelling that is repeated is found under the last.
  explicit Vocabulary(std::span<const std::string_view> spellings);

  std::optional<TokenId> find(std::string_view spelling) const;

  // Nothing for an id that is not in use.
  std::optional<std::string_view> spelling(TokenId token) const;

  // The tokens <0x00> to <0xFF>.
  std::array<std::optional<TokenId>, 256> byte_tokens() const;

  std::span<const Entry> entries() const { return entries_; }
  int count() const { return static_cast<int>(entries_.size()); }
  // One more than the largest id.
  int size() const { return static_cast<int>(entry_of_id_.size()); }

 private:
  static constexpr int32_t kNone = -1;

  struct Slot {
    uint32_t hash = 0;
    int32_t entry = kNone;
  };

  void add(std::string_view spelling, TokenId id);
  size_t slot_of(std::string_view spelling, uint32_t hash) const;

  std::vector<Entry> entries_;
  std::vector<int32_t> entry_of_id_;
  std::vector<Slot> slots_;  // A hash table with linear probing, at most half full.
};

}  // namespace quire::text::tokenizer
