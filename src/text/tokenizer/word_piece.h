#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/model.h"
#include "text/tokenizer/trie.h"

namespace quire::text::tokenizer {

// BERT's model: the longest token that fits, again and again. If none does, the word is unknown.
class WordPiece final : public Model {
 public:
  explicit WordPiece(const ModelSource& source);

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void encode(std::string_view word, std::vector<TokenId>& out) const override;
  size_t fewest_tokens(std::string_view /*word*/) const override { return 1; }

 private:
  bool append_pieces(std::string_view word, std::vector<TokenId>& out) const;

  Vocabulary vocabulary_;
  Trie trie_;
  std::optional<Trie::State> within_word_;  // After the prefix of all pieces but the first.
  size_t longest_word_;                     // In characters.
  TokenId unknown_;
};

}  // namespace quire::text::tokenizer
