#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "serving/output.h"
#include "text/parsers/parser.h"

namespace quire::serving {

// How to find reasoning and tool calls in a request's output.
struct Parsing {
  text::parsers::Syntax syntax;
  text::parsers::IdStyle ids = text::parsers::IdStyle::openai;
  int earlier_calls = 0;  // In the conversation. Numbered ids go on from there.
  bool first_call_only = false;
  bool include_reasoning = true;

  bool finds_reasoning() const { return syntax.options().reasoning != nullptr; }
};

// Sorts one choice's text into the members of its outputs.
class ChoiceParser {
 public:
  ChoiceParser(std::shared_ptr<const Parsing> parsing, bool streams);

  // Whether a special token with this text must reach the parser.
  bool needs(std::string_view token_text) const { return parsing_->syntax.has_marker(token_text); }

  void push(std::string_view text, Output& output);

  // Whether the last push was of reasoning, and not just of its marker.
  bool took_reasoning() const { return took_reasoning_; }

  // Called once `output` has its ending, which it may change.
  void finish(Output& output);

 private:
  void deliver(const text::parsers::Parsed& parsed, Output& output) const;
  std::string make_id(const text::parsers::CallPiece& call) const;

  std::shared_ptr<const Parsing> parsing_;
  text::parsers::Parser parser_;
  bool took_reasoning_ = false;
};

}  // namespace quire::serving
