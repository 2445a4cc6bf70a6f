#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/ids.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/document.h"
#include "text/tokenizer/post_processor.h"

namespace quire::text::tokenizer {

// tokenizer.json as amended by the files beside it, following transformers 5. Its truncation and
// padding blocks are not read: transformers applies them only when a caller asks.
class Settings {
 public:
  explicit Settings(const std::filesystem::path& folder);

  Node model() const { return tokenizer_["model"]; }
  Node normalizer() const { return component("normalizer"); }
  Node pre_tokenizer() const { return component("pre_tokenizer"); }
  Node post_processor() const { return component("post_processor"); }
  Node decoder() const { return component("decoder"); }

  AddedTokens added_tokens(const Vocabulary& vocabulary) const;
  std::optional<TokenId> eos(const AddedTokens& added) const;

  // Whether the spelling of a special token in a text is mere text.
  bool splits_special_tokens() const { return config_["split_special_tokens"].boolean_or(false); }

  // transformers 4 obeyed add_bos_token and add_eos_token, so a user may expect otherwise.
  void warn_if_overruled(const Frame& frame) const;

 private:
  Node component(std::string_view name) const;
  Node special_token(std::string_view name) const;
  std::string find_family() const;
  std::string find_amendments() const;
  void add_listed_tokens(AddedTokens& added) const;
  void add_named_tokens(AddedTokens& added) const;

  Document tokenizer_;
  Document config_;
  Document special_tokens_map_;
  Document added_tokens_;
  Document model_config_;
  std::string family_;   // "llama" for LlamaTokenizerFast, and so on.
  Document amendments_;  // Components that take the place of those in tokenizer.json.
};

}  // namespace quire::text::tokenizer
