#include "text/gguf/token_list.h"

#include <string>

#include <fmt/core.h>

#include "base/utf8.h"

namespace quire::text::gguf {

using tokenizer::Node;

TokenList::TokenList(const tokenizer::Document& metadata) : metadata_(metadata) {
  constexpr size_t kMaxTokenBytes = 4096;  // Finding its merges takes the square of that.
  const Node tokens = metadata["tokenizer.ggml.tokens"];
  if (!tokens || tokens.size() == 0) tokens.fail("is missing; name a tokenizer with --tokenizer");
  const Node stated = metadata["tokenizer.ggml.token_type"];
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (!utf8::is_valid(spellings.emplace_back(tokens[id].string())))
      tokens[id].fail("is not valid UTF-8; name a tokenizer with --tokenizer");
    if (spellings.back().size() > kMaxTokenBytes) tokens[id].fail("is too long for a token");
    types.push_back(stated ? static_cast<TokenType>(stated[id].integer(1, 6)) : TokenType::normal);
  }
}

bool TokenList::is_sentencepiece() const {
  return metadata_["tokenizer.ggml.model"].string() == "llama";
}

std::optional<int> TokenList::find(std::string_view role) const {
  const std::string key = fmt::format("tokenizer.ggml.{}_token_id", role);
  if (const Node id = metadata_[key]) {
    // Old converters write -1 for none, in an unsigned number.
    if (id.number() == -1 || id.number() == 0xffffffff) return std::nullopt;
    return id.integer(0, size() - 1);
  }
  if (!is_sentencepiece() || size() < 3) return std::nullopt;
  if (role == "unknown") return 0;
  if (role == "bos") return 1;
  if (role == "eos") return 2;
  return std::nullopt;
}

}  // namespace quire::text::gguf
