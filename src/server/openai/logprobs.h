#pragma once

#include <span>
#include <string>
#include <string_view>

#include "server/json_writer.h"
#include "serving/output.h"
#include "text/tokenizer.h"

namespace quire::server::openai {

// Writes the three shapes that logprobs come in. `count` is the most alternatives to give for a
// token, or serving::kWholeVocabulary.
class LogprobWriter {
 public:
  // With no tokenizer, tokens go by their ids.
  LogprobWriter(const text::Tokenizer* tokenizer, bool label_by_id)
      : tokenizer_(tokenizer), label_by_id_(label_by_id || tokenizer == nullptr) {}

  // A prompt to echo. Its first token has no score.
  struct Prompt {
    TokenId first;
    std::span<const serving::ScoredToken> rest;
  };

  void write_completion(JsonWriter& json, const std::optional<Prompt>& prompt,
                        std::span<const serving::ScoredToken> tokens,
                        const std::vector<int>& offsets, int count) const;
  void write_chat(JsonWriter& json, std::span<const serving::ScoredToken> tokens) const;
  void write_prompt(JsonWriter& json, std::span<const serving::ScoredToken> rest, int count) const;

 private:
  std::string_view bytes(TokenId token) const;
  std::string label(TokenId token) const;
  std::string distinct_label(TokenId token) const;
  void write_alternatives(JsonWriter& json, const serving::ScoredToken& scored, int count) const;
  void write_chat_entry(JsonWriter& json, TokenId token, float logprob) const;

  const text::Tokenizer* tokenizer_;
  bool label_by_id_;
};

}  // namespace quire::server::openai
