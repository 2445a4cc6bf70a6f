#pragma once

#include <span>
#include <string>

#include "text/tokenizer.h"

namespace quire::text {

// Turns a stream of tokens into a stream of text that never splits a character.
class Detokenizer {
 public:
  // The text continues `prompt`, which decides whether a leading space is kept.
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
              bool skip_special_tokens);

  // The text that this token completes: valid UTF-8, and perhaps empty.
  std::string push(TokenId token);

  // At the end of the stream: U+FFFD if a character was left unfinished.
  std::string finish();
};

}  // namespace quire::text
