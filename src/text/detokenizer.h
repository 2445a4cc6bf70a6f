#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "text/tokenizer.h"

namespace quire::text {

// Turns a stream of tokens into a stream of text that never splits a character. The pieces add up
// to what Tokenizer::decode gives, but for an encoder's tidying of spaces. The tokenizer must
// outlive it.
class Detokenizer {
 public:
  // The text continues `prompt`, which decides whether a leading space is kept.
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
              bool skip_special_tokens);

  // The text that this token completes: valid UTF-8, and perhaps empty.
  std::string push(TokenId token);

  // At the end of the stream: U+FFFD if a character was left unfinished.
  std::string finish();

 private:
  void write_bytes(std::string_view bytes, std::string& out);
  void write_character(std::string_view character, std::string& out);
  void write_broken_character(size_t bytes, std::string& out);

  const tokenizer::Pipeline* pipeline_;
  bool skip_special_tokens_;
  bool is_first_ = true;
  bool owes_space_ = false;
  int left_to_strip_;
  std::string unfinished_;  // The first bytes of a character.
  // If the prompt ends within a character that is never finished, its own text has these U+FFFD.
  size_t replacements_in_prompt_ = 0;
};

}  // namespace quire::text
