#include "serving/choice_decoder.h"

#include <utility>

#include "base/utf8.h"

namespace quire::serving {

ChoiceDecoder::ChoiceDecoder(const Request& request, std::span<const TokenId> prompt,
                             StopScanner stops, const text::Tokenizer* tokenizer,
                             std::optional<TokenId> main_eos)
    : stops_(std::move(stops)),
      main_eos_(main_eos),
      min_tokens_(request.min_tokens),
      keep_stop_text_(request.keep_stop_text),
      wants_offsets_(request.logprobs.has_value()) {
  if (tokenizer != nullptr) detokenizer_.emplace(*tokenizer, prompt, request.skip_special_tokens);
}

Output ChoiceDecoder::decode(engine::Update update) {
  Output output{.tokens = std::move(update.tokens),
                .prompt_scores = std::move(update.prompt_scores),
                .cached_tokens = update.cached_tokens};
  const bool hides_last = update.finish == engine::Finish::stop_token && !keep_stop_text_;
  for (size_t i = 0; i < output.tokens.size(); ++i) {
    ++tokens_;
    if (wants_offsets_) output.offsets.push_back(characters_);
    const bool hidden = hides_last && i + 1 == output.tokens.size();
    if (detokenizer_ && !hidden) add_text(detokenizer_->push(output.tokens[i].token), output);
    if (output.ending) output.tokens.resize(i + 1);
  }
  if (update.finish && !output.ending) end(*update.finish, output);
  if (output.ending) output.ending->fault = std::move(update.fault);
  return output;
}

void ChoiceDecoder::add_text(std::string_view piece, Output& output) {
  characters_ += static_cast<int>(utf8::length(piece));
  if (auto stop = stops_.push(piece, tokens_ > min_tokens_, output.text)) {
    output.ending = {Ending::Reason::stop, std::move(*stop)};
  }
}

void ChoiceDecoder::end(engine::Finish finish, Output& output) {
  stops_.flush(output.text);
  if (detokenizer_) output.text += detokenizer_->finish();
  switch (finish) {
    case engine::Finish::stop_token:
      output.ending = {Ending::Reason::stop};
      if (output.tokens.back().token != main_eos_) output.ending->stop = output.tokens.back().token;
      break;
    case engine::Finish::length:
      output.ending = {Ending::Reason::length};
      break;
    case engine::Finish::stuck:
      output.ending = {Ending::Reason::stuck};
      break;
    case engine::Finish::aborted:
      output.ending = {Ending::Reason::aborted};
      break;
  }
}

}  // namespace quire::serving
