#include "text/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "base/utf8.h"
#include "text/detokenizer.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/unicode.h"

namespace quire::text {

Tokenizer::Tokenizer(const std::filesystem::path& folder)
    : pipeline_(std::make_unique<const tokenizer::Pipeline>(tokenizer::Settings(folder))) {}

Tokenizer::Tokenizer(Tokenizer&& other) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens,
                                       size_t limit) const {
  if (!utf8::is_valid({std::ranges::find_if_not(text, tokenizer::is_ascii), text.end()})) {
    throw Error("the text to tokenize is not valid UTF-8");
  }
  return pipeline_->encode(text, add_special_tokens, limit);
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, bool skip_special_tokens) const {
  Detokenizer stream(*this, {}, skip_special_tokens);
  std::string text;
  for (const TokenId token : tokens) text += stream.push(token);
  return text += stream.finish();
}

std::string_view Tokenizer::bytes(TokenId token) const { return pipeline_->text_of(token).bytes; }

std::string_view Tokenizer::spelling(TokenId token) const {
  return pipeline_->spelling(token).value_or("");
}

bool Tokenizer::is_special(TokenId token) const { return pipeline_->text_of(token).special; }

std::optional<TokenId> Tokenizer::eos() const { return pipeline_->eos(); }

int Tokenizer::size() const { return pipeline_->size(); }

}  // namespace quire::text
