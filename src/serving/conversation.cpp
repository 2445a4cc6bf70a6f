#include "serving/conversation.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "serving/media/message_parts.h"
#include "serving/request_node.h"

namespace quire::serving {
namespace {

std::string text_of_part(const RequestNode& part) {
  if (part.value.is_string()) return part.text();
  const RequestNode type_node = part["type"];
  const std::string& type = type_node.text();
  if (type == "text" || type == "input_text" || type == "output_text") return part["text"].text();
  if (type == "refusal" || type == "thinking") return part[type.c_str()].text();
  throw RequestError(type_node.path,
                     "{} is \"{:.40}\", but only text, images and video are supported.",
                     type_node.path, type);
}

Json text_part(std::string text) { return {{"type", "text"}, {"text", std::move(text)}}; }

// With no placeholders, images and videos are left out. They are parts only if `keeps_media`.
Json normalize_content(const RequestNode& content, bool as_parts,
                       const Placeholders* placeholders = nullptr, bool keeps_media = false) {
  Json parts = Json::array();
  if (content.value.is_string()) {
    parts.push_back(text_part(content.text()));
  } else if (content.present()) {
    content.expect(content.value.is_array(), "a string or a list of parts");
    content.for_each([&](const RequestNode& part) {
      const std::optional<Attachment::Kind> kind = attachment_kind(part.value);
      if (!kind) return parts.push_back(text_part(text_of_part(part)));
      if (placeholders == nullptr) return;
      const bool is_image = kind == Attachment::Kind::image;
      const Placeholders::OfKind& own = is_image ? placeholders->image : placeholders->video;
      if (own.count == 0 || kind == Attachment::Kind::audio)
        throw RequestError(part.path, "{} cannot be used: only text is taken here.", part.path);
      parts.push_back(keeps_media ? Json{{"type", is_image ? "image" : "video"}}
                                  : text_part(own.text));
    });
  }
  if (as_parts) return parts;
  std::string joined;
  for (size_t i = 0; i < parts.size(); ++i)
    joined.append(i == 0 ? "" : "\n").append(parts[i]["text"].get_ref<const std::string&>());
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

Json normalize_message(const RequestNode& message, TemplateDialect dialect,
                       const Placeholders& placeholders) {
  std::string role = message["role"].text();
  if (role == "developer" && !dialect.developer_role) role = "system";
  // Even templates that loop over parts print a tool's result as it is.
  const bool keeps_media = !placeholders.as_text && role != "tool" && has_attachment(message.value);
  const bool as_parts = keeps_media || (dialect.content_parts && role != "tool");
  Json result{
      {"role", role},
      {"content", normalize_content(message["content"], as_parts, &placeholders, keeps_media)}};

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

bool Placeholders::are_all_in(std::string_view prompt) const {
  return std::ranges::all_of(std::array{&image, &video}, [&](const OfKind* kind) {
    size_t found = 0;
    for (size_t at = 0;
         found < kind->count && (at = prompt.find(kind->marker, at)) != std::string_view::npos;
         ++at)
      ++found;
    return found == kind->count;
  });
}

Json normalize_conversation(const Json& messages, TemplateDialect dialect,
                            const Placeholders& placeholders) {
  const RequestNode list{messages, "messages"};
  list.expect(messages.is_array() && !messages.empty(), "a list of one or more messages");
  list.expect(count_items(list) <= kMaxChatItems,
              fmt::format("at most {} messages, parts and tool calls in all", kMaxChatItems));
  Json result = Json::array();
  list.for_each([&](const RequestNode& message) {
    result.push_back(normalize_message(message, dialect, placeholders));
  });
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
