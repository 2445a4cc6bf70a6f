#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/ids.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/settings.h"

namespace quire::text::tokenizer {

// What decoding needs to know of one token.
struct TokenText {
  std::string bytes;  // In the middle of a text.
  bool exists = false;
  bool special = false;
  bool ends_word = false;
};

// The stages of a tokenizer, put together.
class Pipeline {
 public:
  explicit Pipeline(const Settings& settings);

  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens, size_t limit) const;

  // These take any id at all.
  const TokenText& text_of(TokenId token) const;
  std::optional<std::string_view> spelling(TokenId token) const;

  // For a token that exists.
  std::string decode_alone(TokenId token, bool is_first) const;

  const Decoder& decoder() const { return decoder_; }
  std::optional<TokenId> eos() const { return eos_; }
  int size() const { return static_cast<int>(texts_.size()); }

 private:
  std::string pattern_of(const AddedToken& token) const;
  void index_added_tokens(bool splits_special_tokens);
  void decode_every_token();

  std::unique_ptr<const Model> model_;
  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  Decoder decoder_;
  AddedTokens added_;
  AddedTokenFinder in_raw_text_;
  AddedTokenFinder in_normalized_text_;
  Frame frame_;
  std::optional<TokenId> eos_;
  std::vector<TokenText> texts_;
};

}  // namespace quire::text::tokenizer
