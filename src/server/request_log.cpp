#include "server/request_log.h"

#include <algorithm>
#include <limits>
#include <span>
#include <string>

#include "base/log.h"
#include "base/utf8.h"
#include "serving/text_codec.h"

namespace quire::server {
namespace {

std::string describe_settings(const serving::Request& request) {
  std::string text = fmt::format("n={}, stream={}", request.choices, request.streams);
  const auto add = [&](std::string_view name, const auto& value) {
    if (value) text += fmt::format(", {}={}", name, *value);
  };
  add("max_tokens", request.max_tokens);
  add("temperature", request.temperature);
  add("top_p", request.top_p);
  add("top_k", request.top_k);
  add("min_p", request.min_p);
  add("repetition_penalty", request.repetition_penalty);
  add("presence_penalty", request.presence_penalty);
  add("frequency_penalty", request.frequency_penalty);
  add("seed", request.seed);
  add("logprobs", request.logprobs);
  add("prompt_logprobs", request.prompt_logprobs);
  if (request.ignore_eos) text += ", ignore_eos=true";
  if (request.beam_search) text += ", use_beam_search=true";
  if (request.structure) text += ", structured_outputs=true";
  return text;
}

std::string_view first_characters(std::string_view text, size_t count) {
  size_t end = 0;
  for (; end < text.size() && count > 0; --count) end += utf8::decode(text.substr(end)).length;
  return text.substr(0, end);
}

void log_prompt(const Context& context, std::string_view id, std::span<const TokenId> prompt) {
  const size_t most = context.options.max_logged_length.value_or(std::numeric_limits<int>::max());
  const text::Tokenizer* tokenizer = context.service.codec().tokenizer();
  const std::string text = tokenizer != nullptr ? tokenizer->decode(prompt, false) : "";
  std::string ids;
  for (const TokenId token : prompt.first(std::min(prompt.size(), most))) {
    ids += fmt::format("{}{}", ids.empty() ? "" : ", ", raw(token));
  }
  log::debug("Request {} details: prompt: '{}', prompt_token_ids: [{}]", id,
             first_characters(text, most), ids);
}

}  // namespace

void log_request(const Context& context, std::string_view id, const serving::Request& request) {
  size_t tokens = 0;
  for (const std::vector<TokenId>& prompt : request.prompts) tokens += prompt.size();
  log::info("Received request {}: prompt tokens: {}, params: {}", id, tokens,
            describe_settings(request));
  if (!log::enabled(log::Level::debug)) return;
  for (const std::vector<TokenId>& prompt : request.prompts) {
    // A longer one is refused or cut, and its text could fill the memory.
    const size_t length = std::min<size_t>(prompt.size(), context.service.model().context());
    log_prompt(context, id, std::span(prompt).first(length));
  }
}

}  // namespace quire::server
