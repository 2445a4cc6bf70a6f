#include "server/transcript.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace quire::server {
namespace {

// Twice what a conversation may have, since a message and its first part both count here.
constexpr size_t kMaxPieces = 200'000;

Json parts_of(const std::vector<Transcript::Part>& all) {
  Json parts = Json::array();
  for (const auto& [text, image_field] : all) {
    const char* type = image_field.empty() ? "text" : "image_url";
    parts.push_back({{"type", type}, {type, text}});
  }
  return parts;
}

}  // namespace

void Transcript::start(std::string_view role) {
  count(1, 0);
  messages_.push_back({.role = std::string(role)});
}

void Transcript::add(std::string_view role, Part part) {
  Message& message = message_of(role);
  if (part.text.empty() && part.image_field.empty()) return;
  count(1, part.text.size());
  message.parts.push_back(std::move(part));
}

void Transcript::add_reasoning(std::string_view text) {
  if (text.empty()) return;
  count(0, text.size());
  std::string& reasoning = message_of("assistant").reasoning;
  reasoning.append(reasoning.empty() ? "" : "\n").append(text);
}

void Transcript::add_call(std::string id, std::string name, std::string arguments) {
  count(1, id.size() + name.size() + arguments.size());
  message_of("assistant").calls.push_back({std::move(id), std::move(name), std::move(arguments)});
}

void Transcript::add_result(std::string call_id, std::vector<Part> parts) {
  start("tool");
  count(0, call_id.size());
  messages_.back().call_id = std::move(call_id);
  for (Part& part : parts) add("tool", std::move(part));
}

void Transcript::append(const Transcript& later) {
  count(later.pieces_, later.text_bytes_);
  messages_.insert(messages_.end(), later.messages_.begin(), later.messages_.end());
}

std::vector<std::string> Transcript::image_fields() const {
  std::vector<std::string> fields;
  for (const Message& message : messages_) {
    for (const Part& part : message.parts) {
      if (!part.image_field.empty()) fields.push_back(part.image_field);
    }
  }
  return fields;
}

void Transcript::name_images(std::string_view field) {
  for (Message& message : messages_) {
    for (Part& part : message.parts) {
      if (!part.image_field.empty()) part.image_field = field;
    }
  }
}

bool Transcript::ends_in_answer() const {
  if (messages_.empty()) return false;
  const Message& last = messages_.back();
  return last.role == "assistant" && !last.parts.empty() && last.calls.empty();
}

size_t Transcript::bytes() const { return text_bytes_ + pieces_ * sizeof(Message); }

Json Transcript::messages() const {
  if (pieces_ > kMaxPieces) {
    throw RequestError("messages", "The conversation has too many messages, parts and tool calls.");
  }
  Json result = Json::array();
  for (const Message& message : messages_) {
    Json entry{{"role", message.role}, {"content", parts_of(message.parts)}};
    if (!message.reasoning.empty()) entry["reasoning"] = message.reasoning;
    if (message.role == "tool") entry["tool_call_id"] = message.call_id;
    for (const Call& call : message.calls) {
      entry["tool_calls"].push_back(
          {{"id", call.id},
           {"type", "function"},
           {"function", {{"name", call.name}, {"arguments", call.arguments}}}});
    }
    result.push_back(std::move(entry));
  }
  return result;
}

Transcript::Message& Transcript::message_of(std::string_view role) {
  if (messages_.empty() || messages_.back().role != role) start(role);
  return messages_.back();
}

void Transcript::count(size_t pieces, size_t text_bytes) {
  pieces_ += pieces;
  text_bytes_ += text_bytes;
}

}  // namespace quire::server
