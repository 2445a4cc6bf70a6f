#include "server/conversation_input.h"

#include <nlohmann/json.hpp>

#include "server/errors.h"
#include "server/routes.h"

namespace quire::server {
namespace {

constexpr int kMaxTemplateVariables = 256;

bool starts_a_turn(const ConversationInput& input) {
  return input.add_generation_prompt.value_or(!input.continue_final_message);
}

}  // namespace

Fields ConversationInput::fields() {
  return {
      field("messages", messages, kind::list_of_objects(), "The conversation. Chat requires it."),
      field("add_generation_prompt", add_generation_prompt, kind::boolean(),
            "End the prompt with the start of the assistant's turn. On by default, unless the "
            "final message is continued."),
      field("continue_final_message", continue_final_message, kind::boolean(),
            "Leave the last message open, for the model to go on with."),
      field("tools", tools, kind::list_of_objects(), "Given to the template, unless empty."),
      field("documents", documents, kind::list_of_objects(), "Given to the template."),
      field("chat_template_kwargs", template_variables, kind::object(kMaxTemplateVariables),
            "Variables for the template. They win over `--default-chat-template-kwargs`."),
      field("reasoning_effort", reasoning_effort,
            kind::one_of({"none", "minimal", "low", "medium", "high", "xhigh", "max"}),
            "Given to the template. It also sets `enable_thinking`, if the request does not."),
      unbuilt("chat_template"),
  };
}

bool ConversationInput::has_tools() const { return tools != nullptr && !tools->empty(); }

std::string ConversationInput::render(const serving::TextCodec& codec) const {
  if (messages == nullptr) throw ShapeError("messages", "messages is required.");
  if (continue_final_message && starts_a_turn(*this)) {
    throw RequestError("continue_final_message",
                       "continue_final_message and add_generation_prompt cannot both be true.");
  }
  Json variables = Json::object();
  if (template_variables != nullptr) {
    if (const auto name = serving::reserved_variable(*template_variables)) {
      throw RequestError(
          "chat_template_kwargs",
          "chat_template_kwargs cannot hold {}, which is a field of the request itself.", *name);
    }
    for (const auto& [name, value] : template_variables->items()) {
      if (!value.is_null()) variables[name] = value;
    }
  }
  if (has_tools()) variables["tools"] = *tools;
  if (documents != nullptr) variables["documents"] = *documents;
  if (reasoning_effort) {
    variables["reasoning_effort"] = *reasoning_effort;
    variables.emplace("enable_thinking", *reasoning_effort != "none");
  }
  return codec.render(*messages, variables,
                      {.add_generation_prompt = starts_a_turn(*this),
                       .continue_final_message = continue_final_message});
}

std::string ConversationInput::next_role(const std::string& response_role) const {
  return starts_a_turn(*this) ? response_role : messages->back().at("role").get<std::string>();
}

std::string describe_conversation() { return describe(ConversationInput().fields()); }

}  // namespace quire::server
