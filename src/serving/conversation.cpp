#include "serving/conversation.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "serving/request_node.h"

namespace quire::serving {
namespace {

// Each takes a hundred times the memory of the shortest JSON that can spell it.
constexpr size_t kMaxItems = 100'000;

std::string text_of_part(const RequestNode& part) {
  if (part.value.is_string()) return part.text();
  const RequestNode type_node = part["type"];
  const std::string& type = type_node.text();
  if (type == "text" || type == "input_text" || type == "output_text") return part["text"].text();
  if (type == "refusal" || type == "thinking") return part[type.c_str()].text();
  throw RequestError(type_node.path, "{} is \"{:.40}\", but only text content is supported.",
                     type_node.path, type);
}

Json normalize_content(const RequestNode& content, bool as_parts) {
  std::vector<std::string> texts;
  if (content.value.is_string()) {
    texts.push_back(content.text());
  } else if (content.present()) {
    content.expect(content.value.is_array(), "a string or a list of parts");
    content.for_each([&](const RequestNode& part) { texts.push_back(text_of_part(part)); });
  }
  if (as_parts) {
    Json parts = Json::array();
    for (std::string& text : texts) parts.push_back({{"type", "text"}, {"text", std::move(text)}});
    return parts;
  }
  std::string joined;
  for (size_t i = 0; i < texts.size(); ++i) joined.append(i == 0 ? "" : "\n").append(texts[i]);
  return joined;
}

// Clients send a call's arguments as JSON text, and templates expect the object.
Json parse_arguments(const RequestNode& arguments) {
  if (arguments.value.is_object()) return arguments.value;
  if (!arguments.present() || arguments.text().empty()) return Json::object();
  try {
    return parse_json(arguments.text());
  } catch (const Error& fault) {
    throw RequestError(arguments.path, "{} is not valid JSON: {}", arguments.path, fault.what());
  }
}

Json normalize_arguments(const RequestNode& arguments, bool as_text) {
  Json parsed = parse_arguments(arguments);
  if (!as_text) return parsed;
  return arguments.value.is_string() && !parsed.empty() ? arguments.text() : dump_json(parsed);
}

Json normalize_tool_calls(const RequestNode& calls, TemplateDialect dialect) {
  Json result = Json::array();
  calls.for_each([&](const RequestNode& call) {
    const RequestNode function = call["function"];
    Json normal = call.value;
    normal["function"] = {
        {"name", function["name"].text()},
        {"arguments", normalize_arguments(function["arguments"], dialect.arguments_as_text)}};
    result.push_back(std::move(normal));
  });
  return result;
}

Json normalize_message(const RequestNode& message, TemplateDialect dialect) {
  std::string role = message["role"].text();
  if (role == "developer" && !dialect.developer_role) role = "system";
  // Even templates that loop over parts print a tool's result as it is.
  const bool as_parts = dialect.content_parts && role != "tool";
  Json result{{"role", role}, {"content", normalize_content(message["content"], as_parts)}};

  for (const char* key : {"name", "tool_call_id"}) {
    if (const RequestNode member = message[key]; member.present()) result[key] = member.text();
  }
  // Templates know it by either name.
  for (const char* key : {"reasoning_content", "reasoning"}) {
    if (const RequestNode member = message[key]; member.present()) {
      result["reasoning"] = member.text();
      result["reasoning_content"] = member.text();
    }
  }
  // Templates test for the key, so an empty list would pass for a call.
  if (const RequestNode calls = message["tool_calls"]; !calls.value.empty()) {
    result["tool_calls"] = normalize_tool_calls(calls, dialect);
  }
  return result;
}

size_t count_items(const RequestNode& messages) {
  size_t items = 0;
  messages.for_each([&](const RequestNode& message) {
    items +=
        std::max<size_t>(message["content"].value.size(), 1) + message["tool_calls"].value.size();
  });
  return items;
}

}  // namespace

Json normalize_conversation(const Json& messages, TemplateDialect dialect) {
  const RequestNode list{messages, "messages"};
  list.expect(messages.is_array() && !messages.empty(), "a list of one or more messages");
  list.expect(count_items(list) <= kMaxItems,
              fmt::format("at most {} messages, parts and tool calls in all", kMaxItems));
  Json result = Json::array();
  list.for_each(
      [&](const RequestNode& message) { result.push_back(normalize_message(message, dialect)); });
  return result;
}

std::string text_of_message(const Json& message) {
  return normalize_content(RequestNode{message, "message"}["content"], false);
}

bool join_system_messages(Json& messages) {
  const auto is_system = [](const Json& message) { return message["role"] == "system"; };
  auto& list = messages.get_ref<Json::array_t&>();
  if (std::none_of(list.begin() + 1, list.end(), is_system)) return false;
  const auto others = std::stable_partition(list.begin(), list.end(), is_system);
  std::string text = text_of_message(list.front());
  std::for_each(list.begin() + 1, others,
                [&](const Json& message) { text += "\n\n" + text_of_message(message); });
  list.erase(list.begin() + 1, others);
  Json& content = list.front()["content"];
  content = normalize_content({text, "content"}, content.is_array());
  return true;
}

}  // namespace quire::serving
