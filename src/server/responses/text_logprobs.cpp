#include "server/responses/text_logprobs.h"

#include <utility>
#include <variant>

#include "server/openai/logprobs.h"
#include "serving/text_codec.h"

namespace quire::server::responses {
namespace {

using serving::ScoredToken;

constexpr std::string_view kSpace = " \t\r\n";

bool ends_in_stop_token(const serving::Output& output) {
  return output.ending && output.ending->reason == serving::Ending::Reason::stop &&
         !std::holds_alternative<std::string>(output.ending->stop);
}

std::string list_of(std::string_view entries) {
  return fmt::format("[{}]", entries.substr(entries.empty() ? 0 : 1));
}

}  // namespace

TextLogprobs::TextLogprobs(const Context& context, std::string reasoning_end)
    : context_(context), reasoning_end_(std::move(reasoning_end)) {}

void TextLogprobs::add(const serving::Output& output) {
  std::span tokens(output.tokens);
  if (!tokens.empty() && ends_in_stop_token(output)) tokens = tokens.first(tokens.size() - 1);
  if (in_text_) return write(tokens);
  held_.insert(held_.end(), tokens.begin(), tokens.end());
  if (output.text.empty()) return;
  in_text_ = true;
  write(after_reasoning(output.text));
}

std::string TextLogprobs::all() const { return list_of(entries_); }

std::string TextLogprobs::take_new() {
  const size_t start = std::exchange(taken_, entries_.size());
  return list_of(std::string_view(entries_).substr(start));
}

std::span<const ScoredToken> TextLogprobs::after_reasoning(std::string_view first_text) const {
  std::span tokens(held_);
  const text::Tokenizer& tokenizer = *context_.service.codec().tokenizer();
  std::string raw;
  for (const ScoredToken& scored : tokens) raw += tokenizer.bytes(scored.token);
  if (reasoning_end_.empty() || raw.starts_with(first_text)) return tokens;

  // A header can be spelled in many ways, and can come with no reasoning before it.
  const size_t marker = raw.find(reasoning_end_);
  size_t start = marker != raw.npos ? marker + reasoning_end_.size() : raw.rfind(first_text);
  if (start == raw.npos) return tokens;
  if (kSpace.find(first_text.front()) == std::string_view::npos) {
    start = raw.find_first_not_of(kSpace, start);
  }
  for (size_t end = 0; !tokens.empty(); tokens = tokens.subspan(1)) {
    end += tokenizer.bytes(tokens.front().token).size();
    if (end > start) break;
  }
  return tokens;
}

// Chat has the same entries, in a list that is the one member of an object.
void TextLogprobs::write(std::span<const ScoredToken> tokens) {
  if (tokens.empty()) return;
  std::string chat;
  JsonWriter json(chat);
  openai::LogprobWriter(context_.service.codec().tokenizer(), context_.options.label_tokens_by_id)
      .write_chat(json, tokens);
  const size_t start = chat.find('[') + 1;
  entries_.append(",").append(chat, start, chat.rfind(']') - start);
}

}  // namespace quire::server::responses
