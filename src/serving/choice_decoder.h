#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "engine/request.h"
#include "serving/output.h"
#include "serving/request.h"
#include "serving/stop_strings.h"
#include "text/detokenizer.h"

namespace quire::serving {

class ChoiceParser;

// Turns the engine's updates for one choice into its outputs.
class ChoiceDecoder {
 public:
  // With no tokenizer, the outputs have no text.
  ChoiceDecoder(const Request& request, std::span<const TokenId> prompt, StopScanner stops,
                const text::Tokenizer* tokenizer, std::optional<TokenId> main_eos);
  ChoiceDecoder(ChoiceDecoder&& other) noexcept;
  ~ChoiceDecoder();

  // A stop string ends the output before the engine has finished. Later tokens are dropped.
  Output decode(engine::Update update);

  int tokens() const { return tokens_; }

 private:
  bool is_skipped(TokenId token) const;
  void add_token(TokenId token, Output& output);
  void add_text(std::string_view text, Output& output);
  void end(engine::Finish finish, Output& output);

  const text::Tokenizer* tokenizer_;
  std::optional<text::Detokenizer> detokenizer_;
  StopScanner stops_;
  std::unique_ptr<ChoiceParser> parser_;  // Null leaves the text whole.
  std::optional<TokenId> main_eos_;
  int min_tokens_;
  bool keep_stop_text_;
  bool skip_special_tokens_;
  bool wants_offsets_;
  int tokens_ = 0;
  int characters_ = 0;
};

}  // namespace quire::serving
