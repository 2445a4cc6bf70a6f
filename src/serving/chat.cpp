#include "serving/chat.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "base/strings.h"
#include "serving/chat_tools.h"
#include "serving/media/message_parts.h"
#include "serving/media/prompt.h"
#include "serving/parsing.h"
#include "serving/text_codec.h"

namespace quire::serving {
namespace {

namespace parsers = text::parsers;
using Mode = ToolChoice::Mode;
using parsers::Place;

// A chat, checked and rendered.
struct Rendering {
  ChatFormat format;
  std::vector<Tool> tools;
  std::optional<bool> thinking;  // What the template was told.
  ChatFormat::Prompt prompt;
  Attachments attachments;
};

Json template_variables(const TextCodec& codec, const Chat& chat) {
  Json own = Json::object();
  if (chat.variables != nullptr) {
    if (const auto name = reserved_variable(*chat.variables)) {
      throw RequestError("chat_template_kwargs",
                         "chat_template_kwargs cannot hold {}, which the request itself sets.",
                         *name);
    }
    for (const auto& [name, value] : chat.variables->items()) {
      if (!value.is_null()) own[name] = value;
    }
  }
  if (chat.tools != nullptr && !chat.tools->empty()) {
    // Some templates pass over a tool that has no type.
    for (Json& tool : own["tools"] = *chat.tools) tool["type"] = "function";
  }
  if (chat.reasoning_effort) {
    own["reasoning_effort"] = *chat.reasoning_effort;
    own.emplace("enable_thinking", *chat.reasoning_effort != "none");
  }
  Json variables = codec.default_variables();
  variables.update(own);
  return variables;
}

// Templates know the switch by either name.
std::optional<bool> thinking_switch(const Json& variables) {
  for (const char* name : {"enable_thinking", "thinking"}) {
    const auto found = variables.find(name);
    if (found != variables.end() && found->is_boolean()) return found->get<bool>();
  }
  return std::nullopt;
}

Rendering render(const Service& service, const Chat& chat) {
  const TextCodec& codec = service.codec();
  Rendering result{codec.chat_format(chat.template_source)};
  result.tools = read_tools(chat, result.format.tools());
  Json variables = template_variables(codec, chat);
  result.thinking = thinking_switch(variables);
  result.attachments = {find_attachments(*chat.messages), chat.processor_changes,
                        chat.is_cancelled};
  std::vector<Attachment>& list = result.attachments.list;
  for (size_t i = 0; i < std::min(list.size(), chat.attachment_fields.size()); ++i)
    list[i].field = chat.attachment_fields[i];
  result.prompt =
      result.format.render(*chat.messages, std::move(variables), chat.turn,
                           list.empty() ? Placeholders{} : placeholders_for(service, list));
  return result;
}

// Where the output begins. Only the end of the prompt counts, as anyone's message can hold markers.
Place first_place(const Rendering& rendering, bool continues_message) {
  using Assumed = parsers::ReasoningFormat::Assumed;
  const parsers::ReasoningFormat* format = rendering.format.reasoning();
  if (format == nullptr) return Place::start;
  const std::string_view prompt = trim(rendering.prompt.text);
  if (prompt.ends_with(trim(format->start))) return Place::thought_start;
  if (const std::string& begun = rendering.prompt.final_text; continues_message && !begun.empty()) {
    const size_t start = begun.rfind(format->start);
    const bool open = start != std::string::npos && begun.find(format->end, start) == begun.npos;
    return open ? Place::thought_start : Place::opening;
  }
  // A format that names each part of the output has no switch, and no prompt closes it.
  if (!format->answer_start.empty()) return Place::start;
  if (prompt.ends_with(format->end) || rendering.thinking == false) return Place::opening;
  const bool assumed = format->assumed == Assumed::unless_disabled ||
                       (format->assumed == Assumed::if_enabled && rendering.thinking == true);
  return assumed && !rendering.format.reasoning_is_inferred() ? Place::thought_start : Place::start;
}

// Null if the output is not searched for calls.
const parsers::ToolFormat* call_format(const Rendering& rendering, Mode mode) {
  if (rendering.tools.empty() || mode == Mode::none) return nullptr;
  if (rendering.format.tools() != nullptr) return rendering.format.tools();
  if (mode != Mode::automatic) return &parsers::plain_tool_format();
  throw RequestError("tool_choice",
                     "tool_choice \"auto\", the default with tools, needs a tool call parser, and "
                     "this model has none. Start the server with --tool-call-parser, or require a "
                     "call with tool_choice.");
}

parsers::ToolTypes types_of(const std::vector<Tool>& tools) {
  parsers::ToolTypes types;
  for (const Tool& tool : tools) {
    types[tool.name] = tool.parameters != nullptr ? parsers::parameter_types(*tool.parameters)
                                                  : parsers::ParameterTypes();
  }
  return types;
}

// Early copies of gpt-oss do not list the token that ends a call.
void add_stop_tokens(const TextCodec& codec, const parsers::ToolFormat* format, Request& request) {
  if (format == nullptr || request.ignore_eos) return;
  for (const std::string_view stop : format->stops) {
    const std::vector<TokenId> tokens = codec.encode(stop, false, "messages");
    if (tokens.size() == 1) request.stop_tokens.push_back(tokens.front());
  }
}

int count_calls(const Json& messages) {
  size_t calls = 0;
  for (const Json& message : messages) {
    if (const auto found = message.find("tool_calls"); found != message.end()) {
      calls += found->size();
    }
  }
  return static_cast<int>(calls);
}

}  // namespace

std::string render_chat(const Service& service, const Chat& chat) {
  return render(service, chat).prompt.text;
}

std::string prepare_chat(const Service& service, const Chat& chat, Request& request) {
  const Rendering rendering = render(service, chat);
  const parsers::ToolFormat* calls = call_format(rendering, chat.tool_choice.mode);
  MediaPrompt placed =
      place_attachments(service, request, rendering.prompt.text, chat.add_special_tokens,
                        rendering.attachments, "messages");
  request.prompts = {std::move(placed.tokens)};
  request.media = {std::move(placed.media)};
  service.truncate(request);
  add_stop_tokens(service.codec(), rendering.format.tools(), request);

  const parsers::ReasoningFormat* reasoning = rendering.format.reasoning();
  if (calls == nullptr && reasoning == nullptr) return rendering.prompt.text;
  const std::string_view answer_start = reasoning != nullptr ? reasoning->answer_start : "";
  bool must_answer = calls == nullptr;
  if (calls != nullptr) {
    std::optional<Structure> structure = structure_for_tools(
        *calls, rendering.tools, chat.tool_choice, request.structure, answer_start);
    must_answer = request.structure && !structure;
    if (structure) request.structure = std::move(structure);
  }
  const Place first = first_place(rendering, chat.turn.continue_final_message);
  if (reasoning != nullptr && first != Place::opening) {
    request.reasoning = {.start = std::string(reasoning->start),
                         .end = std::string(reasoning->end).append(must_answer ? answer_start : ""),
                         .open = first == Place::thought_start,
                         .budget = chat.reasoning_budget};
  }
  // A structure holds only after the end marker, so a call before that would escape it.
  parsers::Syntax syntax({.reasoning = reasoning,
                          .calls = calls,
                          .tools = types_of(rendering.tools),
                          .first = first,
                          .call_ends_reasoning = !request.structure});
  request.parsing = std::make_shared<Parsing>(
      Parsing{.syntax = std::move(syntax),
              .ids = calls != nullptr ? calls->ids : parsers::IdStyle::openai,
              .earlier_calls = count_calls(*chat.messages),
              .first_call_only = !chat.tool_choice.parallel,
              .include_reasoning = chat.include_reasoning});
  return rendering.prompt.text;
}

std::vector<TokenId> tokenize_chat(const Service& service, const Chat& chat) {
  const Rendering rendering = render(service, chat);
  const Request unbounded{.truncation = {Truncation::kWhatFits}};
  return place_attachments(service, unbounded, rendering.prompt.text, chat.add_special_tokens,
                           rendering.attachments, "messages")
      .tokens;
}

}  // namespace quire::serving
