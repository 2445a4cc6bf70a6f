#include "serving/chat_format.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/parsers/format.h"

namespace quire::serving {
namespace {

// Empty if the template fails.
std::string try_out(const text::ChatTemplate& chat_template, std::string_view messages,
                    TemplateDialect dialect) {
  try {
    return chat_template.render_sample(
        {{"messages", normalize_conversation(parse_json(messages), dialect)}});
  } catch (const Error&) {
    return "";
  }
}

// Whether the template shows a system message in mid-conversation, and the leading one too.
bool keeps_late_system(const text::ChatTemplate& chat_template, TemplateDialect dialect) {
  constexpr std::string_view kSample = R"([
      {"role": "system", "content": "Alder"}, {"role": "user", "content": "Birch"},
      {"role": "assistant", "content": "Cedar"}, {"role": "system", "content": "Hazel"},
      {"role": "user", "content": "Larch"}])";
  const std::string prompt = try_out(chat_template, kSample, dialect);
  return prompt.find("Alder") != std::string::npos && prompt.find("Hazel") != std::string::npos;
}

// DeepSeek's templates add a call's arguments to a string, which fails with an object.
bool needs_arguments_as_text(const text::ChatTemplate& chat_template, TemplateDialect dialect) {
  constexpr std::string_view kSample = R"([
      {"role": "user", "content": "Birch"}, {"role": "assistant", "tool_calls": [{"id": "call12345",
       "type": "function", "function": {"name": "look", "arguments": {"at": "sea"}}}]}])";
  if (!try_out(chat_template, kSample, dialect).empty()) return false;
  dialect.arguments_as_text = true;
  return !try_out(chat_template, kSample, dialect).empty();
}

}  // namespace

ChatFormat::ChatFormat(std::optional<text::ChatTemplate> chat_template, const Choices& choices)
    : template_(std::move(chat_template)),
      wants_strings_(choices.content == ContentFormat::string),
      reasoning_is_inferred_(choices.reasoning_parser.empty()) {
  const std::string source = template_ ? template_->source() : "";
  tools_ = text::parsers::find_tool_format(choices.tool_parser, source);
  reasoning_ = text::parsers::find_reasoning_format(choices.reasoning_parser, source);
  if (!template_) return;
  dialect_.developer_role = template_->mentions_role("developer");
  dialect_.content_parts = choices.content == ContentFormat::automatic
                               ? template_->takes_content_parts()
                               : choices.content == ContentFormat::parts;
  dialect_.arguments_as_text = needs_arguments_as_text(*template_, dialect_);
  keeps_late_system_ = keeps_late_system(*template_, dialect_);
}

ChatFormat::Prompt ChatFormat::render(const Json& messages, Json variables,
                                      text::ChatTemplate::Options options,
                                      Placeholders placeholders) const {
  if (!template_) {
    throw RequestError("messages", "The model has no chat template, and none was given at start.");
  }
  // A template that knows nothing of images gets their placeholders as text.
  if (placeholders.image.count + placeholders.video.count > 0 && !wants_strings_) {
    try {
      Prompt prompt = render_as(messages, variables, options, placeholders);
      if (placeholders.are_all_in(prompt.text)) return prompt;
    } catch (const RequestError&) {
      placeholders.as_text = true;  // Any other fault comes up again.
    }
  }
  placeholders.as_text = true;
  return render_as(messages, variables, options, placeholders);
}

ChatFormat::Prompt ChatFormat::render_as(const Json& messages, Json& variables,
                                         text::ChatTemplate::Options options,
                                         const Placeholders& placeholders) const {
  Json& conversation = variables["messages"] =
      normalize_conversation(messages, dialect_, placeholders);
  Prompt prompt{.final_text = text_of_message(conversation.back())};
  if (!keeps_late_system_) join_system_messages(conversation);
  // A template may allow a late system message in one place and refuse it in another.
  for (;;) {
    try {
      prompt.text = template_->render(variables, options);
      return prompt;
    } catch (const Error& fault) {
      if (!join_system_messages(conversation)) throw RequestError("messages", "{}", fault.what());
    }
  }
}

}  // namespace quire::serving
