// A loop over `content` in a template's source proves little: many templates loop over the parts of
// a user's message and print those of a system message as a Python list. So we render sample
// conversations both ways and compare.

#include "text/chat/content.h"

#include <algorithm>
#include <optional>
#include <vector>

#include <nlohmann/json.hpp>

#include "text/jinja/refusal.h"

namespace quire::text {
namespace {

using Render = std::function<std::string(const Json&)>;
using Prompt = std::optional<std::string>;

struct Turn {
  std::string_view role;
  std::string_view text;
  bool calls_tool = false;
};

struct Sample {
  std::vector<Turn> turns;
  bool has_tools = false;
};

// The white space shows whether both forms are trimmed alike.
constexpr Turn kUser{"user", " Alder\n"};
constexpr Turn kSystem{"system", " Birch\n"};
constexpr Turn kAssistant{"assistant", " Cedar\n"};
constexpr Turn kToolResult{"tool", " Elder\n"};

std::vector<Sample> samples() {
  return {
      {{kUser}},
      {{kSystem, kUser}},
      {{{"developer", kSystem.text}, kUser}},
      {{{"system", ""}, {"user", ""}, {"assistant", ""}, kUser}},
      {{kUser, kAssistant, kUser}},
      {{kUser, kAssistant}},
      {{kUser, {"assistant", "<think>\nHazel\n</think>\n\nLarch"}, kUser}},
      {{kUser}, true},
      {{kSystem, kUser, {"assistant", "", true}, kToolResult}, true},
      {{kUser, {"assistant", kAssistant.text, true}, kToolResult, kAssistant, kUser}, true},
  };
}

Json text_part(std::string_view text) { return {{"type", "text"}, {"text", text}}; }

Json variables_of(const Sample& sample, bool as_parts) {
  static const Json tools = parse_json(R"([{"type": "function", "function": {
      "name": "look", "description": "Looks.", "parameters": {"type": "object", "required": ["at"],
      "properties": {"at": {"type": "string", "description": "Where."}}}}}])");
  static const Json calls = parse_json(R"([{"id": "call12345", "type": "function",
      "function": {"name": "look", "arguments": {"at": "sea"}}}])");
  Json variables = Json::object();
  for (const Turn& turn : sample.turns) {
    Json message = {{"role", turn.role}, {"content", turn.text}};
    if (as_parts) message["content"] = Json::array({text_part(turn.text)});
    if (turn.calls_tool) message["tool_calls"] = calls;
    if (turn.role == "tool") message["tool_call_id"] = calls[0]["id"];
    variables["messages"].push_back(std::move(message));
  }
  if (sample.has_tools) variables["tools"] = tools;
  return variables;
}

Prompt attempt(const Render& render, const Json& variables) {
  try {
    return render(variables);
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool has(const Prompt& prompt, std::string_view text) {
  return prompt && prompt->find(text) != std::string::npos;
}

// Whether the user's words are in the prompt as text, not as part of a printed list.
bool shows_user_text(const Prompt& prompt) {
  return has(prompt, "Alder") && !has(prompt, "Alder\\n");
}

// A sample that the template refuses does not matter. One that it fails on leaves us in doubt.
bool is_safe_as_parts(const Render& render, const Sample& sample) {
  try {
    return render(variables_of(sample, false)) == attempt(render, variables_of(sample, true));
  } catch (const jinja::Refusal&) {
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

bool prefers_content_parts(const Render& render) {
  const std::vector<Sample> all = samples();
  Json two_parts = variables_of(all[0], true);
  two_parts["messages"][0]["content"].push_back(text_part("Maple"));
  const Prompt from_two_parts = attempt(render, two_parts);
  if (!shows_user_text(from_two_parts)) return false;
  if (!shows_user_text(attempt(render, variables_of(all[0], false)))) return true;
  return has(from_two_parts, "Maple") && std::ranges::all_of(all, [&](const Sample& sample) {
           return is_safe_as_parts(render, sample);
         });
}

}  // namespace quire::text
