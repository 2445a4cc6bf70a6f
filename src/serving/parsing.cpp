#include "serving/parsing.h"

#include <random>
#include <utility>

#include <fmt/core.h>

namespace quire::serving {
namespace {

using text::parsers::CallPiece;
using text::parsers::IdStyle;
using text::parsers::Parsed;

std::string random_text(size_t length, std::string_view alphabet) {
  thread_local std::mt19937_64 random = [] {
    std::random_device device;
    std::seed_seq seed{device(), device(), device(), device()};
    return std::mt19937_64(seed);
  }();
  std::string text(length, ' ');
  for (char& each : text) each = alphabet[random() % alphabet.size()];
  return text;
}

}  // namespace

// A call that may prove broken cannot be streamed as the only one, as a sound one may follow.
ChoiceParser::ChoiceParser(std::shared_ptr<const Parsing> parsing, bool streams)
    : parsing_(std::move(parsing)),
      parser_(parsing_->syntax, streams && !parsing_->first_call_only) {}

void ChoiceParser::push(std::string_view text, Output& output) {
  const bool was_reasoning = parser_.is_reasoning();
  Parsed parsed;
  parser_.push(text, parsed);
  took_reasoning_ = !parsed.reasoning.empty() || (was_reasoning && parser_.is_reasoning());
  deliver(parsed, output);
}

void ChoiceParser::finish(Output& output) {
  const bool stopped = output.ending->reason == Ending::Reason::stop;
  Parsed parsed;
  parser_.finish(!stopped, parsed);
  deliver(parsed, output);
  if (stopped && parser_.finished_calls() > 0) output.ending->reason = Ending::Reason::tool_calls;
}

void ChoiceParser::deliver(const Parsed& parsed, Output& output) const {
  output.text += parsed.text;
  if (parsing_->include_reasoning) output.reasoning += parsed.reasoning;
  for (const CallPiece& call : parsed.calls) {
    if (parsing_->first_call_only && call.index > 0) break;
    if (!call.name.empty() || output.tool_calls.empty()) {
      output.tool_calls.push_back({call.index, call.name.empty() ? "" : make_id(call), call.name});
    }
    output.tool_calls.back().arguments += call.arguments;
  }
}

std::string ChoiceParser::make_id(const CallPiece& call) const {
  if (parsing_->ids == IdStyle::numbered) {
    return fmt::format("functions.{}:{}", call.name, parsing_->earlier_calls + call.index);
  }
  if (parsing_->ids == IdStyle::mistral) {
    return random_text(9, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz");
  }
  return "chatcmpl-tool-" + random_text(16, "0123456789abcdef");
}

}  // namespace quire::serving
