#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/document.h"

namespace quire::text::tokenizer {

// SentencePiece's normalization rules, as the Precompiled normalizer holds them: a double-array
// trie whose values point into a list of replacements.
class CharacterMap {
 public:
  // Reads a string in Base64.
  explicit CharacterMap(Node node);

  std::string apply(std::string_view text) const;

 private:
  std::optional<std::string_view> replacement(std::string_view text) const;
  uint32_t unit(uint32_t index) const;

  std::vector<uint32_t> units_;
  std::string replacements_;  // Each ends in a zero byte.
};

}  // namespace quire::text::tokenizer
