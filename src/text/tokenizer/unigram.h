#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/model.h"
#include "text/tokenizer/trie.h"

namespace quire::text::tokenizer {

// SentencePiece's model: of all ways to spell a word, the one whose scores have the highest sum.
class Unigram final : public Model {
 public:
  explicit Unigram(const ModelSource& source);

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void encode(std::string_view word, std::vector<TokenId>& out) const override;
  size_t fewest_tokens(std::string_view word) const override;

 private:
  // The last token of the best way to spell the start of a word.
  struct Path {
    double score = 0;
    uint32_t length = 0;  // Zero until a way is found.
    TokenId token{};
  };

  std::vector<Path> best_paths(std::string_view word) const;
  void append_unknown_reversed(std::string_view run, std::vector<TokenId>& out) const;
  TokenId unknown_token() const;

  Vocabulary vocabulary_;
  Trie trie_;
  std::vector<double> scores_;
  double unknown_score_ = 0;
  size_t longest_spelling_ = 1;
  std::optional<TokenId> unknown_;
  std::array<std::optional<TokenId>, 256> fallback_bytes_;
};

}  // namespace quire::text::tokenizer
