#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/ids.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/classes.h"
#include "text/tokenizer/document.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/vocabulary_files.h"

namespace quire::text::tokenizer {

// tokenizer.json as amended by the files beside it, or else what the tokenizer's class makes of
// older files, following transformers 5. No length of truncation or padding is read: transformers
// applies them only when a caller asks.
class Settings {
 public:
  explicit Settings(const std::filesystem::path& folder);
  // From what tokenizer.json and tokenizer_config.json would hold. Errors call both `name`.
  Settings(const std::string& name, Json tokenizer, Json config);

  ModelSource model() const;
  Node normalizer() const;
  Node pre_tokenizer() const { return component("pre_tokenizer"); }
  Node decoder() const { return component("decoder"); }

  AddedTokens added_tokens(const Vocabulary& vocabulary) const;
  std::optional<TokenId> eos(const AddedTokens& added) const;
  PostProcessor post_processor(const AddedTokens& added, int vocabulary_size) const;

  bool truncates_left() const;
  bool cleans_up_spaces() const;

  // Whether the spelling of a special token in a text is mere text.
  bool splits_special_tokens() const { return config_["split_special_tokens"].boolean_or(false); }

 private:
  Node component(std::string_view name) const;
  Node special_token(std::string_view name) const;
  std::string_view spelling_of(std::string_view name) const;
  TokenId require_token(std::string_view name, const AddedTokens& added) const;
  bool is_declared_special(std::string_view content) const;
  std::string_view class_name() const;
  std::optional<TokenizerClass> find_builder(const std::filesystem::path& folder) const;
  std::string find_amendments() const;
  void add_listed_tokens(AddedTokens& added) const;
  void add_named_tokens(AddedTokens& added) const;
  void warn_if_overruled(const Frame& frame) const;

  Document tokenizer_;
  Document config_;
  Document special_tokens_map_;
  Document added_tokens_;
  Document model_config_;
  std::string family_;  // "llama" for LlamaTokenizerFast, and so on.
  std::optional<TokenizerClass>
      builder_;          // The class, if it takes only a vocabulary from the files.
  Document amendments_;  // Components that take the place of those in tokenizer.json.
  std::optional<VocabularyFiles> older_files_;
};

}  // namespace quire::text::tokenizer
