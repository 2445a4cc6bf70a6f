#include "serving/conversation.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace quire::serving {
namespace {

// Each takes a hundred times the memory of the shortest JSON that can spell it.
constexpr size_t kMaxItems = 100'000;

// A value in the conversation, with the path that errors call it by. Null stands for absent.
struct Node {
  const Json& value;
  std::string path;

  bool present() const { return !value.is_null(); }

  void expect(bool holds, std::string_view what) const {
    if (!holds) throw RequestError(path, "{} must be {}.", path, what);
  }

  Node operator[](const char* key) const {
    static const Json absent;
    expect(value.is_object(), "an object");
    const auto member = value.find(key);
    return {member == value.end() ? absent : *member, path + '.' + key};
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    expect(value.is_array(), "a list");
    for (size_t i = 0; i < value.size(); ++i) visit(Node{value[i], fmt::format("{}[{}]", path, i)});
  }

  const std::string& text() const {
    expect(value.is_string(), "a string");
    return value.get_ref<const std::string&>();
  }
};

std::string text_of_part(const Node& part) {
  if (part.value.is_string()) return part.text();
  const Node type_node = part["type"];
  const std::string& type = type_node.text();
  if (type == "text" || type == "input_text" || type == "output_text") return part["text"].text();
  if (type == "refusal" || type == "thinking") return part[type.c_str()].text();
  throw RequestError(type_node.path, "{} is \"{:.40}\", but only text content is supported.",
                     type_node.path, type);
}

Json normalize_content(const Node& content, bool as_parts) {
  std::vector<std::string> texts;
  if (content.value.is_string()) {
    texts.push_back(content.text());
  } else if (content.present()) {
    content.expect(content.value.is_array(), "a string or a list of parts");
    content.for_each([&](const Node& part) { texts.push_back(text_of_part(part)); });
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
Json normalize_arguments(const Node& arguments) {
  if (arguments.value.is_object()) return arguments.value;
  if (!arguments.present() || arguments.text().empty()) return Json::object();
  try {
    return parse_json(arguments.text());
  } catch (const Error& fault) {
    throw RequestError(arguments.path, "{} is not valid JSON: {}", arguments.path, fault.what());
  }
}

Json normalize_tool_calls(const Node& calls) {
  Json result = Json::array();
  calls.for_each([&](const Node& call) {
    const Node function = call["function"];
    Json normal = call.value;
    normal["function"] = {{"name", function["name"].text()},
                          {"arguments", normalize_arguments(function["arguments"])}};
    result.push_back(std::move(normal));
  });
  return result;
}

Json normalize_message(const Node& message, TemplateDialect dialect) {
  std::string role = message["role"].text();
  if (role == "developer" && !dialect.developer_role) role = "system";
  // Even templates that loop over parts print a tool's result as it is.
  const bool as_parts = dialect.content_parts && role != "tool";
  Json result{{"role", role}, {"content", normalize_content(message["content"], as_parts)}};

  for (const char* key : {"name", "tool_call_id"}) {
    if (const Node member = message[key]; member.present()) result[key] = member.text();
  }
  // Templates know it by either name.
  for (const char* key : {"reasoning_content", "reasoning"}) {
    if (const Node member = message[key]; member.present()) {
      result["reasoning"] = member.text();
      result["reasoning_content"] = member.text();
    }
  }
  // Templates test for the key, so an empty list would pass for a call.
  if (const Node calls = message["tool_calls"]; !calls.value.empty()) {
    result["tool_calls"] = normalize_tool_calls(calls);
  }
  return result;
}

size_t count_items(const Node& messages) {
  size_t items = 0;
  messages.for_each([&](const Node& message) {
    items +=
        std::max<size_t>(message["content"].value.size(), 1) + message["tool_calls"].value.size();
  });
  return items;
}

}  // namespace

Json normalize_conversation(const Json& messages, TemplateDialect dialect) {
  const Node list{messages, "messages"};
  list.expect(messages.is_array() && !messages.empty(), "a list of one or more messages");
  list.expect(count_items(list) <= kMaxItems,
              fmt::format("at most {} messages, parts and tool calls in all", kMaxItems));
  Json result = Json::array();
  list.for_each(
      [&](const Node& message) { result.push_back(normalize_message(message, dialect)); });
  return result;
}

}  // namespace quire::serving
