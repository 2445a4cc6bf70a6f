#pragma once

#include <array>
#include <atomic>
#include <bitset>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/merges.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/unicode.h"

namespace quire::text::tokenizer {

// Byte-pair encoding: a word starts as one token for each character, and neighbours are merged.
class Bpe final : public Model {
 public:
  explicit Bpe(const ModelSource& source);

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void encode(std::string_view word, std::vector<TokenId>& out) const override;
  size_t fewest_tokens(std::string_view word) const override;

 private:
  static constexpr int kSeamBits = 22;
  static size_t seam(char32_t left, char32_t right);

  void load_merge(Node merge);
  TokenId require(std::string_view spelling, Node place) const;

  void encode_in_parts(std::string_view word, std::vector<TokenId>& out) const;
  void encode_part(std::string_view part, std::vector<TokenId>& out) const;
  void append_characters(std::string_view word, std::vector<TokenId>& out) const;
  bool append_bytes(std::string_view spelling, std::vector<TokenId>& out) const;
  TokenId unknown_token() const;
  std::optional<TokenId> find(Character character) const;

  Vocabulary vocabulary_;
  Merges merges_;
  std::string prefix_;  // On every character but the first.
  std::string suffix_;  // On the last character.
  bool ignore_merges_;  // For a word that is in the vocabulary.
  bool fuse_unknown_;
  size_t longest_spelling_ = 1;
  std::optional<std::string> unknown_;
  std::array<std::optional<TokenId>, 256> fallback_bytes_;
  std::array<std::optional<TokenId>, 0x800> short_characters_;

  // Hashes of the pairs of characters that meet in some merge. No token spans any other pair.
  std::bitset<size_t{1} << kSeamBits> seams_;

  // Whether a token's spelling has been seen to merge into that token, as most words do. Each flag
  // is written about once, so threads share what they learn without waiting for each other.
  mutable std::vector<std::atomic<bool>> merges_whole_;
};

}  // namespace quire::text::tokenizer
