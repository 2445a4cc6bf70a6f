#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"
#include "serving/conversation.h"
#include "serving/options.h"
#include "text/chat_template.h"

namespace quire::text::parsers {
struct ReasoningFormat;
struct ToolFormat;
}  // namespace quire::text::parsers

namespace quire::serving {

// How a model reads a conversation, and how it writes its turn. Any number of threads may use it.
class ChatFormat {
 public:
  // What the user has settled. The rest follows from the template.
  struct Choices {
    ContentFormat content = ContentFormat::automatic;
    std::string tool_parser;
    std::string reasoning_parser;
  };

  // Throws an Error if a parser is unknown.
  ChatFormat(std::optional<text::ChatTemplate> chat_template, const Choices& choices);

  struct Prompt {
    std::string text;        // With the special tokens that the model expects.
    std::string final_text;  // Of the last message.
  };

  // `variables` is an object: tools, documents and whatever else the template reads. Throws a
  // RequestError.
  Prompt render(const Json& messages, Json variables, text::ChatTemplate::Options options,
                Placeholders placeholders = {}) const;

  // Each is null if there is none.
  const text::parsers::ToolFormat* tools() const { return tools_; }
  const text::parsers::ReasoningFormat* reasoning() const { return reasoning_; }

  // A template can show reasoning markers although its model never reasons.
  bool reasoning_is_inferred() const { return reasoning_is_inferred_; }

 private:
  Prompt render_as(const Json& messages, Json& variables, text::ChatTemplate::Options options,
                   const Placeholders& placeholders) const;

  std::optional<text::ChatTemplate> template_;
  TemplateDialect dialect_{};
  bool wants_strings_;
  bool keeps_late_system_ = false;
  const text::parsers::ToolFormat* tools_;
  const text::parsers::ReasoningFormat* reasoning_;
  bool reasoning_is_inferred_;
};

}  // namespace quire::serving
