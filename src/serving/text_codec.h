#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "serving/chat_format.h"
#include "serving/options.h"
#include "text/tokenizer.h"

namespace quire::serving {

// A model's tokenizer and chat template. Any number of threads may use it.
class TextCodec {
 public:
  // `model` is a folder or a GGUF file. Throws an Error that names the file or the option at fault.
  TextCodec(const std::filesystem::path& model, const Options& options);

  // Null if the tokenizer is skipped.
  const text::Tokenizer* tokenizer() const { return tokenizer_.get(); }

  // Throws a RequestError that blames `field` if the tokenizer is skipped.
  const text::Tokenizer& tokenizer_for(const std::string& field) const;

  // Throws a RequestError that blames `field`, or text::TooManyTokens past `limit`.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens,
                              const std::string& field,
                              size_t limit = text::Tokenizer::kNoLimit) const;

  // The model's own, or one for a request's template. Throws a RequestError.
  ChatFormat chat_format(const std::optional<std::string>& template_source) const;

  // The text of the one that is used by default.
  const std::optional<std::string>& chat_template() const { return chat_template_; }

  // Whether the options name a chat template, in place of the model's own.
  bool has_given_template() const { return has_given_template_; }

  // By their role, such as "bos_token".
  const std::map<std::string, std::string>& special_tokens() const {
    return templates_.special_tokens;
  }

  // An object, for the chat template.
  const Json& default_variables() const { return *default_variables_; }

 private:
  std::shared_ptr<const Json> default_variables_;
  ChatFormat::Choices choices_;
  ChatFormat chat_format_;
  bool has_given_template_;
  text::ChatTemplateFiles templates_;
  std::optional<std::string> chat_template_;
  std::unique_ptr<const text::Tokenizer> tokenizer_;
};

// A member of `variables` that rendering sets itself, so that its value could have no effect.
std::optional<std::string_view> reserved_variable(const Json& variables);

// The size of the tokens' text, near enough, without making it.
size_t decoded_bytes(const text::Tokenizer& tokenizer, std::span<const TokenId> tokens);

// Where each token starts in the text that it came from, in characters. A token that the tokenizer
// added takes no room.
std::vector<int> token_offsets(const text::Tokenizer& tokenizer, std::span<const TokenId> tokens,
                               std::string_view text);

}  // namespace quire::serving
