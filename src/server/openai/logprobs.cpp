#include "server/openai/logprobs.h"

#include <algorithm>
#include <unordered_set>

#include <fmt/core.h>

#include "base/utf8.h"
#include "serving/request.h"

namespace quire::server::openai {
namespace {

using serving::ScoredToken;

// JSON has neither infinity nor NaN. A logit, unlike a logprob, may be positive.
double finite(float logprob) {
  constexpr float kFloor = -9999;
  return logprob > kFloor ? std::min(logprob, -kFloor) : kFloor;
}

std::span<const TokenLogprob> top(const ScoredToken& scored, int count) {
  const std::span all(scored.alternatives);
  return count == serving::kWholeVocabulary ? all : all.first(std::min<size_t>(count, all.size()));
}

}  // namespace

void LogprobWriter::write_completion(JsonWriter& json, const std::optional<Prompt>& prompt,
                                     std::span<const ScoredToken> tokens,
                                     const std::vector<int>& offsets, int count) const {
  const auto column = [&](std::string_view name, const auto& first, auto write) {
    json.key(name).array([&] {
      if (prompt) {
        json.value(first);
        std::ranges::for_each(prompt->rest, write);
      }
      std::ranges::for_each(tokens, write);
    });
  };
  json.object([&] {
    json.member("text_offset", offsets);
    column("token_logprobs", nullptr,
           [&](const ScoredToken& scored) { json.value(finite(scored.logprob)); });
    column("tokens", prompt ? distinct_label(prompt->first) : "",
           [&](const ScoredToken& scored) { json.value(distinct_label(scored.token)); });
    column("top_logprobs", nullptr,
           [&](const ScoredToken& scored) { write_alternatives(json, scored, count); });
  });
}

void LogprobWriter::write_chat(JsonWriter& json, std::span<const ScoredToken> tokens) const {
  const auto write_token = [&](const ScoredToken& scored) {
    write_chat_entry(json, scored.token, scored.logprob);
    json.key("top_logprobs").array([&] {
      for (const TokenLogprob& other : scored.alternatives) {
        json.object([&] { write_chat_entry(json, other.token, other.logprob); });
      }
    });
  };
  json.object([&] {
    json.key("content").array([&] {
      for (const ScoredToken& scored : tokens) json.object([&] { write_token(scored); });
    });
  });
}

void LogprobWriter::write_prompt(JsonWriter& json, std::span<const ScoredToken> rest,
                                 int count) const {
  const auto write_entry = [&](TokenId token, float logprob, int rank) {
    json.key(std::to_string(raw(token))).object([&] {
      json.member("logprob", finite(logprob));
      json.member("rank", rank);
      json.member("decoded_token", tokenizer_ ? std::optional(bytes(token)) : std::nullopt);
    });
  };
  const auto write_token = [&](const ScoredToken& scored) {
    write_entry(scored.token, scored.logprob, scored.rank);
    int rank = 0;
    for (const TokenLogprob& other : top(scored, count)) {
      ++rank;
      if (other.token != scored.token) write_entry(other.token, other.logprob, rank);
    }
  };
  json.array([&] {
    json.value(nullptr);
    for (const ScoredToken& scored : rest) json.object([&] { write_token(scored); });
  });
}

std::string_view LogprobWriter::bytes(TokenId token) const {
  return tokenizer_ != nullptr ? tokenizer_->bytes(token) : "";
}

std::string LogprobWriter::label(TokenId token) const {
  return label_by_id_ ? fmt::format("token_id:{}", raw(token)) : std::string(bytes(token));
}

// Completions use labels as keys, where all parts of characters would collide as U+FFFD. They are
// spelled out as OpenAI does: bytes:\xe2\x80.
std::string LogprobWriter::distinct_label(TokenId token) const {
  std::string text = label(token);
  if (utf8::is_valid(text)) return text;
  std::string spelled = "bytes:";
  for (const unsigned char byte : text) spelled += fmt::format("\\x{:02x}", byte);
  return spelled;
}

void LogprobWriter::write_alternatives(JsonWriter& json, const ScoredToken& scored,
                                       int count) const {
  std::unordered_set<std::string> seen;
  const auto write = [&](TokenId token, float logprob) {
    const auto [key, is_new] = seen.insert(distinct_label(token));
    if (is_new) json.member(*key, finite(logprob));
  };
  json.object([&] {
    write(scored.token, scored.logprob);
    for (const TokenLogprob& other : top(scored, count)) write(other.token, other.logprob);
  });
}

void LogprobWriter::write_chat_entry(JsonWriter& json, TokenId token, float logprob) const {
  json.member("token", label(token));
  json.member("logprob", finite(logprob));
  json.key("bytes").array([&] {
    for (const unsigned char byte : bytes(token)) json.value(byte);
  });
}

}  // namespace quire::server::openai
