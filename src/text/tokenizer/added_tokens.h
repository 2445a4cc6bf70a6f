#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/ids.h"
#include "text/tokenizer/document.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/vocabulary.h"

namespace quire::text::tokenizer {

// A token that is cut out of the text whole, before the model sees it.
struct AddedToken {
  std::string content;
  bool special = false;
  bool normalized = false;   // Sought in the normalized text.
  bool single_word = false;  // Not found within a word.
  bool lstrip = false;       // Takes the white space before it.
  bool rstrip = false;       // Takes the white space after it.
};

// Reads a string or an object. `special` is for an entry that does not say.
AddedToken load_added_token(Node node, bool special);

// Gives added tokens their ids as the tokenizers library does: a token of the model keeps its id,
// and any other takes the next free one.
class AddedTokens {
 public:
  explicit AddedTokens(const Vocabulary& vocabulary)
      : vocabulary_(&vocabulary), next_id_(vocabulary.count()) {}

  // Replaces a token of the same content, which stays special if it was. Ignores an empty one.
  std::optional<TokenId> add(AddedToken token);

  std::optional<TokenId> find(std::string_view content) const;
  const AddedToken* find(TokenId id) const;
  const std::map<TokenId, AddedToken>& all() const { return tokens_; }

 private:
  const Vocabulary* vocabulary_;
  int next_id_;
  std::map<TokenId, AddedToken> tokens_;
  std::map<std::string, TokenId, std::less<>> ids_;
};

// Finds added tokens in a text: the leftmost, and of those the longest.
class AddedTokenFinder {
 public:
  // `pattern` is the token's content as the text will show it. Without an id, it is left as text.
  void add(std::string_view pattern, std::optional<TokenId> id, const AddedToken& token);

  // Appends the tokens to `out`, and hands over the text between them in its turn.
  void split(Piece piece, std::vector<TokenId>& out, const PieceSink& between) const;

 private:
  struct Entry {
    size_t length;
    std::optional<TokenId> id;
    bool single_word;
    bool lstrip;
    bool rstrip;
  };

  const Entry* longest_prefix(std::string_view text) const;

  // A trie, whose root is node 0.
  std::vector<std::optional<Entry>> nodes_{1};
  std::unordered_map<uint64_t, uint32_t> edges_;
  std::array<bool, 256> first_bytes_{};
};

}  // namespace quire::text::tokenizer
