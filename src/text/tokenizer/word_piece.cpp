#include "text/tokenizer/word_piece.h"

#include <limits>

#include <fmt/core.h>

#include "base/utf8.h"

namespace quire::text::tokenizer {
namespace {

TokenId load_unknown(const ModelSource& source, const Vocabulary& vocabulary) {
  const std::string_view spelling = source.options["unk_token"].string();
  if (const auto token = vocabulary.find(spelling)) return *token;
  source.vocabulary.fail(fmt::format("lacks the unk_token \"{}\"", spelling));
}

}  // namespace

WordPiece::WordPiece(const ModelSource& source)
    : vocabulary_(source.vocabulary),
      trie_(vocabulary_),
      within_word_(trie_.after(source.options["continuing_subword_prefix"].string())),
      longest_word_(
          source.options["max_input_chars_per_word"].integer(0, std::numeric_limits<int>::max())),
      unknown_(load_unknown(source, vocabulary_)) {}

void WordPiece::encode(std::string_view word, std::vector<TokenId>& out) const {
  const size_t start = out.size();
  const bool is_too_long = word.size() > longest_word_ && utf8::length(word) > longest_word_;
  if (is_too_long || !append_pieces(word, out)) {
    out.resize(start);
    out.push_back(unknown_);
  }
}

bool WordPiece::append_pieces(std::string_view word, std::vector<TokenId>& out) const {
  for (std::optional from = Trie::State::root; !word.empty(); from = within_word_) {
    if (!from) return false;
    TokenId piece{};
    size_t longest = 0;
    trie_.for_each_match(*from, word, [&](TokenId token, size_t length) {
      piece = token;
      longest = length;
    });
    if (longest == 0) return false;
    out.push_back(piece);
    word.remove_prefix(longest);
  }
  return true;
}

}  // namespace quire::text::tokenizer
