#include "serving/chat.h"

#include <nlohmann/json.hpp>

#include "serving/text_codec.h"

namespace quire::serving {
namespace {

bool has_tools(const Chat& chat) { return chat.tools != nullptr && !chat.tools->empty(); }

Json template_variables(const Chat& chat) {
  Json variables = Json::object();
  if (chat.variables != nullptr) {
    for (const auto& [name, value] : chat.variables->items()) {
      if (!value.is_null()) variables[name] = value;
    }
  }
  if (has_tools(chat)) variables["tools"] = *chat.tools;
  if (chat.reasoning_effort) {
    variables["reasoning_effort"] = *chat.reasoning_effort;
    variables.emplace("enable_thinking", *chat.reasoning_effort != "none");
  }
  return variables;
}

}  // namespace

std::string render_chat(const Service& service, const Chat& chat) {
  return service.codec().render(*chat.messages, template_variables(chat), chat.turn);
}

void prepare_chat(const Service& service, const Chat& chat, Request& request) {
  request.prompts = {service.encode_prompt(request, render_chat(service, chat),
                                           chat.add_special_tokens, "messages")};
  service.truncate(request);
}

int count_prompt_tokens(const Service& service, const Chat& chat) {
  const std::string prompt = render_chat(service, chat);
  return static_cast<int>(
      service.codec().encode(prompt, chat.add_special_tokens, "messages").size());
}

}  // namespace quire::serving
