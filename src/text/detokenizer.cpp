#include "text/detokenizer.h"

#include <utility>

#include "base/utf8.h"
#include "text/tokenizer/pipeline.h"

namespace quire::text {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                         bool skip_special_tokens)
    : pipeline_(tokenizer.pipeline_.get()),
      skip_special_tokens_(skip_special_tokens),
      left_to_strip_(pipeline_->decoder().strip().count) {
  for (const TokenId token : prompt) push(token);
  if (!unfinished_.empty()) {
    replacements_in_prompt_ = pipeline_->decoder().replacements_for(unfinished_.size());
  }
}

std::string Detokenizer::push(TokenId token) {
  std::string out;
  const tokenizer::TokenText& text = pipeline_->text_of(token);
  if (!text.exists || (text.special && skip_special_tokens_)) return out;

  if (owes_space_) write_bytes(" ", out);
  std::string as_first;
  std::string_view bytes = text.bytes;
  if (std::exchange(is_first_, false)) {
    as_first = pipeline_->decode_alone(token, /*is_first=*/true);
    bytes = as_first;
  }
  owes_space_ = text.ends_word && bytes.ends_with(' ');
  if (owes_space_) bytes.remove_suffix(1);
  write_bytes(bytes, out);
  return out;
}

std::string Detokenizer::finish() {
  std::string out;
  if (!unfinished_.empty()) write_broken_character(unfinished_.size(), out);
  unfinished_.clear();
  return out;
}

void Detokenizer::write_bytes(std::string_view bytes, std::string& out) {
  using enum utf8::Decoded::Status;
  unfinished_ += bytes;
  std::string_view rest = unfinished_;
  while (!rest.empty()) {
    const utf8::Decoded next = utf8::decode(rest);
    if (next.status == incomplete) break;
    if (next.status == valid) {
      write_character(rest.substr(0, next.length), out);
    } else {
      write_broken_character(next.length, out);
    }
    replacements_in_prompt_ = 0;
    rest.remove_prefix(next.length);
  }
  unfinished_.erase(0, unfinished_.size() - rest.size());
}

void Detokenizer::write_character(std::string_view character, std::string& out) {
  if (left_to_strip_ > 0 && character == pipeline_->decoder().strip().character) {
    --left_to_strip_;
  } else {
    left_to_strip_ = 0;
    out += character;
  }
}

void Detokenizer::write_broken_character(size_t bytes, std::string& out) {
  left_to_strip_ = 0;
  const size_t count = pipeline_->decoder().replacements_for(bytes);
  for (size_t i = replacements_in_prompt_; i < count; ++i) utf8::append(out, utf8::kReplacement);
}

}  // namespace quire::text
