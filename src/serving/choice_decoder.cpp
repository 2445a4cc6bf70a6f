#include "serving/choice_decoder.h"

#include <utility>

#include "base/utf8.h"
#include "serving/parsing.h"

namespace quire::serving {

ChoiceDecoder::ChoiceDecoder(const Request& request, std::span<const TokenId> prompt,
                             StopScanner stops, const text::Tokenizer* tokenizer,
                             std::optional<TokenId> main_eos)
    : tokenizer_(tokenizer),
      stops_(std::move(stops)),
      main_eos_(main_eos),
      min_tokens_(request.min_tokens),
      keep_stop_text_(request.keep_stop_text),
      skip_special_tokens_(request.skip_special_tokens),
      wants_offsets_(request.logprobs.has_value()) {
  if (tokenizer == nullptr || !request.detokenize) return;
  if (request.parsing) parser_ = std::make_unique<ChoiceParser>(request.parsing, request.streams);
  detokenizer_.emplace(*tokenizer, prompt, skip_special_tokens_ && !parser_);
}

ChoiceDecoder::ChoiceDecoder(ChoiceDecoder&& other) noexcept = default;

ChoiceDecoder::~ChoiceDecoder() = default;

Output ChoiceDecoder::decode(engine::Update update) {
  Output output{.tokens = std::move(update.tokens),
                .prompt_scores = std::move(update.prompt_scores),
                .vectors = std::move(update.vectors),
                .cached_tokens = update.cached_tokens};
  const bool hides_last = update.finish == engine::Finish::stop_token && !keep_stop_text_;
  for (size_t i = 0; i < output.tokens.size(); ++i) {
    ++tokens_;
    if (wants_offsets_) output.offsets.push_back(characters_);
    const bool hidden = hides_last && i + 1 == output.tokens.size();
    if (detokenizer_ && !hidden) add_token(output.tokens[i].token, output);
    if (output.ending) output.tokens.resize(i + 1);
  }
  if (update.finish && !output.ending) end(*update.finish, output);
  if (!output.ending) return output;
  output.ending->fault = std::move(update.fault);
  if (parser_) parser_->finish(output);
  return output;
}

// Markers are often special tokens, so with a parser the detokenizer cannot be left to skip them.
bool ChoiceDecoder::is_skipped(TokenId token) const {
  return parser_ && skip_special_tokens_ && tokenizer_->is_special(token) &&
         !parser_->needs(tokenizer_->bytes(token));
}

void ChoiceDecoder::add_token(TokenId token, Output& output) {
  const std::string piece = is_skipped(token) ? "" : detokenizer_->push(token);
  characters_ += static_cast<int>(utf8::length(piece));
  std::string released;
  if (auto stop = stops_.push(piece, tokens_ > min_tokens_, released)) {
    output.ending = {Ending::Reason::stop, std::move(*stop)};
  }
  add_text(released, output);
  if (parser_ && parser_->took_reasoning()) ++output.reasoning_tokens;
}

void ChoiceDecoder::add_text(std::string_view text, Output& output) {
  if (parser_) return parser_->push(text, output);
  output.text += text;
}

void ChoiceDecoder::end(engine::Finish finish, Output& output) {
  std::string rest;
  stops_.flush(rest);
  if (detokenizer_) rest += detokenizer_->finish();
  add_text(rest, output);
  switch (finish) {
    case engine::Finish::stop_token:
      output.ending = {Ending::Reason::stop};
      if (output.tokens.back().token != main_eos_) output.ending->stop = output.tokens.back().token;
      break;
    case engine::Finish::length:
      output.ending = {output.vectors.empty() ? Ending::Reason::length : Ending::Reason::stop};
      break;
    case engine::Finish::stuck:
      output.ending = {Ending::Reason::stuck};
      break;
    case engine::Finish::failed:
      output.ending = {Ending::Reason::failed};
      break;
    case engine::Finish::aborted:
      output.ending = {Ending::Reason::aborted};
      break;
  }
}

}  // namespace quire::serving
