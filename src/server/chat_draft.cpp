#include "server/chat_draft.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "server/chat_media.h"

namespace quire::server {
namespace {

constexpr int kMaxTemplateVariables = 256;

Json tools_of(const std::vector<ChatDraft::Function>& functions) {
  Json tools = Json::array();
  for (const ChatDraft::Function& each : functions) {
    Json function{{"name", each.name}};
    if (each.description) function["description"] = *each.description;
    if (each.parameters != nullptr) function["parameters"] = *each.parameters;
    if (each.strict) function["strict"] = *each.strict;
    tools.push_back({{"type", "function"}, {"function", std::move(function)}});
  }
  return tools;
}

// Calls `use` with the chat, which lasts no longer than that.
auto with_chat(const ChatDraft& draft, const Options& options, const http::Exchange& exchange,
               auto use) {
  const Json messages = draft.transcript.messages();
  const Json tools = tools_of(draft.functions);
  Json variables = draft.template_variables != nullptr ? *draft.template_variables : Json::object();
  if (draft.thinking) variables.emplace("enable_thinking", *draft.thinking);

  serving::Chat chat = draft.settings;
  const bool hidden =
      options.hide_unused_tools && chat.tool_choice.mode == serving::ToolChoice::Mode::none;
  chat.messages = &messages;
  chat.tools = tools.empty() || hidden ? nullptr : &tools;
  chat.variables = &variables;
  chat.turn = {.add_generation_prompt = !draft.continues,
               .continue_final_message = draft.continues};
  chat.attachment_fields = draft.transcript.image_fields();
  const Workers::Aside aside = step_aside(chat, exchange);
  return use(chat);
}

}  // namespace

Field ChatDraft::template_variables_field() {
  return field("chat_template_kwargs", template_variables, kind::object(kMaxTemplateVariables),
               "Variables for the chat template.");
}

Field ChatDraft::effort_field() {
  return field("effort", settings.reasoning_effort,
               kind::one_of({"none", "minimal", "low", "medium", "high", "xhigh", "max"}),
               "Given to the template.");
}

void ChatDraft::add_function(const JsonNode& tool, std::string_view schema_key) {
  Function function{.name = tool["name"].text()};
  if (const JsonNode node = tool["description"]; node.present()) function.description = node.text();
  if (const JsonNode node = tool[schema_key]; node.present()) function.parameters = &node.object();
  if (const JsonNode node = tool["strict"]; node.present()) function.strict = node.boolean();
  functions.push_back(std::move(function));
}

void ChatDraft::prepare(const Context& context, const http::Exchange& exchange,
                        serving::Request& request) const {
  with_chat(*this, context.options, exchange, [&](const serving::Chat& chat) {
    serving::prepare_chat(context.service, chat, request);
  });
}

int ChatDraft::count_tokens(const Context& context, const http::Exchange& exchange) const {
  return with_chat(*this, context.options, exchange, [&](const serving::Chat& chat) {
    return static_cast<int>(serving::tokenize_chat(context.service, chat).size());
  });
}

}  // namespace quire::server
