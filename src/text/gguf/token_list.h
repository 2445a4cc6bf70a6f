#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/document.h"

namespace quire::text::gguf {

enum class TokenType { normal = 1, unknown, control, user_defined, unused, byte };

// The vocabulary in the metadata of a GGUF file, which must outlive it.
class TokenList {
 public:
  explicit TokenList(const tokenizer::Document& metadata);

  int size() const { return static_cast<int>(spellings.size()); }
  bool is_sentencepiece() const;

  // `role` is "bos", "eos" and so on.
  std::optional<int> find(std::string_view role) const;

  std::vector<std::string_view> spellings;
  std::vector<TokenType> types;

 private:
  const tokenizer::Document& metadata_;
};

}  // namespace quire::text::gguf
