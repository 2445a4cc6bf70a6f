#include "server/conversation_input.h"

#include <nlohmann/json.hpp>

#include "server/chat_media.h"
#include "server/errors.h"
#include "server/routes.h"

namespace quire::server {
namespace {

using serving::ToolChoice;

constexpr int kMaxTemplateVariables = 256;

ToolChoice read_tool_choice(const Json& value) {
  using enum ToolChoice::Mode;
  if (!value.is_object()) {
    const std::string mode = kind::one_of({"none", "auto", "required"}).read(value);
    return {mode == "none" ? none : mode == "auto" ? automatic : required};
  }
  const auto function = value.find("function");
  kind::expect_value(value.value("type", Json("function")) == "function" &&
                         function != value.end() && function->contains("name"),
                     value);
  return {named, kind::text().read(function->at("name"))};
}

Kind<ToolChoice> tool_choice_kind() {
  return {
      R"("none", "auto", "required" or {"type": "function", "function": {"name": NAME}})",
      read_tool_choice,
      R"({"anyOf":[{"enum":["none","auto","required"]},{"type":"object","required":["function"],)"
      R"("properties":{"type":{"enum":["function"]},"function":{"type":"object",)"
      R"("required":["name"],"properties":{"name":{"type":"string"}}}}}]})"};
}

Kind<const Json*> messages_kind() {
  Kind<const Json*> messages = kind::list_of_objects();
  messages.schema = kind::list_schema(
      R"({"type":"object","required":["role"],"properties":{"role":{"type":"string"},)"
      R"("content":{"anyOf":[{"type":"string"},{"type":"array"},{"type":"null"}]},)"
      R"("reasoning":{"type":"string"},"tool_call_id":{"type":"string"},)"
      R"("tool_calls":{"type":"array","items":{"type":"object"}}}})");
  return messages;
}

Kind<const Json*> tools_kind() {
  Kind<const Json*> tools = kind::list_of_objects();
  tools.schema = kind::list_schema(
      R"({"type":"object","required":["function"],"properties":{"type":{"enum":["function"]},)"
      R"("function":{"type":"object","required":["name"],"properties":{"name":{"type":"string"},)"
      R"("description":{"type":"string"},"parameters":{"type":"object"},)"
      R"("strict":{"type":"boolean"}}}}})");
  return tools;
}

}  // namespace

Fields ConversationInput::fields() {
  return Fields{
             field("messages", chat.messages, messages_kind(),
                   "The conversation. Chat requires it."),
             field(
                 "add_generation_prompt", add_generation_prompt, kind::boolean(),
                 "End the prompt with the start of the assistant's turn. On by default, unless the "
                 "final message is continued."),
             field("continue_final_message", chat.turn.continue_final_message, kind::boolean(),
                   "Leave the last message open, for the model to go on with."),
             field("tools", chat.tools, tools_kind(), "Functions that the model may call."),
             field("tool_choice", chat.tool_choice, tool_choice_kind(),
                   "Whether the model must not, may or must call a tool.")
                 .defaults_to("\"auto\""),
             field("documents", documents, kind::list_of_objects(), "Given to the template."),
             field("chat_template_kwargs", template_variables, kind::object(kMaxTemplateVariables),
                   "Variables for the template. They win over `--default-chat-template-kwargs`."),
             field(
                 "reasoning_effort", chat.reasoning_effort,
                 kind::one_of({"none", "minimal", "low", "medium", "high", "xhigh", "max"}),
                 "Given to the template. It also sets `enable_thinking`, if the request does not."),
             field("chat_template", chat.template_source, kind::text(),
                   "Replaces the model's. Needs `--trust-request-chat-template`."),
         } +
         media_fields(chat);
}

void ConversationInput::finish(const Options& options) {
  if (chat.messages == nullptr) throw ShapeError("messages", "messages is required.");
  chat.turn.add_generation_prompt =
      add_generation_prompt.value_or(!chat.turn.continue_final_message);
  if (chat.turn.continue_final_message && chat.turn.add_generation_prompt) {
    throw RequestError("continue_final_message",
                       "continue_final_message and add_generation_prompt cannot both be true.");
  }
  if (chat.template_source && !options.trust_request_templates) {
    throw RequestError("chat_template",
                       "chat_template is taken only by a server that was started with "
                       "--trust-request-chat-template.");
  }
  if (options.hide_unused_tools && chat.tool_choice.mode == ToolChoice::Mode::none) {
    chat.tools = nullptr;
  }
  Json all = template_variables != nullptr ? *template_variables : Json::object();
  if (documents != nullptr) all["documents"] = *documents;
  variables = std::make_shared<Json>(std::move(all));
  chat.variables = variables.get();
}

std::string ConversationInput::next_role(const std::string& response_role) const {
  return chat.turn.add_generation_prompt ? response_role
                                         : chat.messages->back().at("role").get<std::string>();
}

std::string describe_conversation() { return describe(ConversationInput().fields()); }

}  // namespace quire::server
