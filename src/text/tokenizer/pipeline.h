#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/ids.h"
#include "text/tokenizer.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/cuts.h"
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

void truncate(std::vector<TokenId>& tokens, size_t most, Keep keep);

// The stages of a tokenizer, put together.
class Pipeline {
 public:
  explicit Pipeline(const Settings& settings);

  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens, size_t limit) const;

  // The first or the last `most` tokens of a text, with no special tokens round them.
  std::vector<TokenId> encode_part(std::string_view text, size_t most, Keep keep) const;

  // These take any id at all.
  const TokenText& text_of(TokenId token) const;
  std::optional<std::string_view> spelling(TokenId token) const;

  // For a token that exists.
  std::string decode_alone(TokenId token, bool is_first) const;

  const Decoder& decoder() const { return decoder_; }
  const PostProcessor& post_processor() const { return post_processor_; }
  bool cleans_up_spaces() const { return cleans_up_spaces_; }
  Keep keeps() const { return keeps_; }
  std::optional<TokenId> eos() const { return eos_; }
  int size() const { return static_cast<int>(texts_.size()); }

 private:
  // Sees each word before it is encoded, and may throw.
  using WordCheck = std::function<void(std::string_view)>;

  void append_text(std::string_view text, std::vector<TokenId>& out, const WordCheck& check) const;
  void append_stretch(Piece stretch, std::vector<TokenId>& out, const WordCheck& check) const;
  std::vector<TokenId> encode_start(std::string_view text, size_t enough) const;
  std::vector<TokenId> encode_end(std::string_view text, size_t enough) const;

  Cuts find_cuts(const Settings& settings) const;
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
  PostProcessor post_processor_;
  std::optional<TokenId> eos_;
  bool cleans_up_spaces_;
  Keep keeps_;
  Cuts cuts_;
  std::vector<TokenText> texts_;
};

}  // namespace quire::text::tokenizer
