#include "text/tokenizer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "text/detokenizer.h"
#include "text/tokenizer/framing.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/unicode.h"

namespace quire::text {
namespace {

std::string_view checked(std::string_view text) {
  if (!utf8::is_valid({std::ranges::find_if_not(text, tokenizer::is_ascii), text.end()})) {
    throw Error("the text to tokenize is not valid UTF-8");
  }
  return text;
}

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& folder)
    : Tokenizer(tokenizer::Settings(folder)) {}

Tokenizer::Tokenizer(const tokenizer::Settings& settings)
    : pipeline_(std::make_unique<const tokenizer::Pipeline>(settings)) {}

Tokenizer::Tokenizer(Tokenizer&& other) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens,
                                       size_t limit) const {
  return pipeline_->encode(checked(text), add_special_tokens, limit);
}

std::vector<TokenId> Tokenizer::encode_truncated(std::string_view text, bool add_special_tokens,
                                                 size_t most, std::optional<Keep> keep) const {
  return tokenizer::encode_truncated(*pipeline_, checked(text), add_special_tokens, most,
                                     keep.value_or(pipeline_->keeps()));
}

EncodedPair Tokenizer::encode_pair(std::string_view first, std::string_view second,
                                   bool add_special_tokens, size_t limit) const {
  return tokenizer::encode_pair(*pipeline_, {checked(first), checked(second)}, add_special_tokens,
                                limit);
}

EncodedPair Tokenizer::encode_pair_truncated(std::string_view first, std::string_view second,
                                             bool add_special_tokens, size_t most,
                                             std::optional<Keep> keep) const {
  return tokenizer::encode_pair_truncated(*pipeline_, {checked(first), checked(second)},
                                          add_special_tokens, most,
                                          keep.value_or(pipeline_->keeps()));
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, bool skip_special_tokens) const {
  Detokenizer stream(*this, {}, skip_special_tokens);
  std::string text;
  for (const TokenId token : tokens) text += stream.push(token);
  text += stream.finish();
  if (pipeline_->cleans_up_spaces()) return tokenizer::clean_up_spaces(std::move(text));
  return text;
}

std::string_view Tokenizer::bytes(TokenId token) const { return pipeline_->text_of(token).bytes; }

std::string_view Tokenizer::spelling(TokenId token) const {
  return pipeline_->spelling(token).value_or("");
}

bool Tokenizer::is_special(TokenId token) const { return pipeline_->text_of(token).special; }

std::optional<TokenId> Tokenizer::eos() const { return pipeline_->eos(); }

int Tokenizer::size() const { return pipeline_->size(); }

}  // namespace quire::text
