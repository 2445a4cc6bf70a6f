#include "text/chat/variables.h"

#include <nlohmann/json.hpp>

#include "base/utf8.h"

namespace quire::text {
namespace {

using jinja::Dict;
using jinja::Value;

Value valid_text(const std::string& text) {
  return utf8::is_valid(text) ? text : utf8::repair(text);
}

Value to_value(const Json& json) {
  const jinja::Nesting nesting;
  if (json.is_string()) return valid_text(json.get_ref<const std::string&>());
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return json.get<uint64_t>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_array()) {
    std::vector<Value> items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(to_value(item));
    return items;
  }
  if (!json.is_object()) return jinja::None();
  auto dict = std::make_shared<Dict>();
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    dict->set(valid_text(key), to_value(value));
  }
  return dict;
}

const Json* find_reasoning(const Json& message) {
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    const auto field = message.find(name);
    if (field != message.end() && !field->is_null()) return &*field;
  }
  return nullptr;
}

// Null fields are dropped, and reasoning is given under both of the names that templates read.
Value to_message(const Json& json) {
  if (!json.is_object()) throw Error("each message must be an object");
  const Json* reasoning = find_reasoning(json);
  auto message = std::make_shared<Dict>();
  if (reasoning != nullptr) message->set("thinking", to_value(*reasoning));
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    if (!value.is_null()) message->set(valid_text(key), to_value(value));
  }
  if (reasoning != nullptr) message->set("reasoning_content", to_value(*reasoning));
  return message;
}

Value to_messages(const Json& variables) {
  const auto given = variables.find("messages");
  if (given == variables.end() || !given->is_array() || given->empty()) {
    throw Error("a chat needs a list of at least one message");
  }
  std::vector<Value> messages;
  messages.reserve(given->size());
  for (const Json& message : *given) messages.push_back(to_message(message));
  return messages;
}

void require_list_of_objects(const Dict& variables, const char* name) {
  const Value& value = *variables.find(name);
  const auto* list = value.if_sequence();
  if (!value.is_none() &&
      (list == nullptr || !std::ranges::all_of(list->items(), &Value::if_dict))) {
    throw Error("{} must be a list of objects", name);
  }
}

Value with_entry(const Value& dict, const char* key, Value value) {
  auto copy = std::make_shared<Dict>();
  for (const Dict::Entry& entry : dict.dict().entries()) copy->set(entry.key, entry.value);
  copy->set(key, std::move(value));
  return copy;
}

std::vector<Value> copy_items(const Value& list) {
  const std::span<const Value> items = list.if_sequence()->items();
  return {items.begin(), items.end()};
}

const Value* find_text(const Value& owner, const char* key) {
  const Value* text = owner.if_dict() ? owner.dict().find(key) : nullptr;
  return text != nullptr && text->if_string() ? text : nullptr;
}

// Tags the text under `key`, if there is any, and returns it as it was.
std::optional<std::string> add_tag(Value& owner, const char* key, std::string_view tag) {
  const Value* text = find_text(owner, key);
  if (text == nullptr) return std::nullopt;
  std::string original(text->text());
  owner = with_entry(owner, key, original + std::string(tag));
  return original;
}

std::optional<std::string> tag_last_part(Value& message, std::string_view tag) {
  const Value* content = message.dict().find("content");
  if (content == nullptr || !content->if_sequence()) return std::nullopt;
  std::vector<Value> parts = copy_items(*content);
  std::optional<std::string> original;
  for (auto part = parts.rbegin(); part != parts.rend() && !original; ++part) {
    original = add_tag(*part, "text", tag);
  }
  message = with_entry(message, "content", std::move(parts));
  return original;
}

}  // namespace

TemplateVariables::TemplateVariables(const Json& given,
                                     const std::map<std::string, std::string>& special_tokens,
                                     bool add_generation_prompt) {
  dict_.set("messages", to_messages(given));
  dict_.set("tools", jinja::None());
  dict_.set("documents", jinja::None());
  for (const auto& [name, token] : special_tokens) dict_.set(name, token);
  for (const auto& [name, value] : given.get_ref<const Json::object_t&>()) {
    if (name != "messages") dict_.set(valid_text(name), to_value(value));
  }
  dict_.set("add_generation_prompt", add_generation_prompt);
  require_list_of_objects(dict_, "tools");
  require_list_of_objects(dict_, "documents");
}

std::string TemplateVariables::tag_final_message(std::string_view tag) {
  std::vector<Value> messages = copy_items(*dict_.find("messages"));
  std::optional<std::string> original = add_tag(messages.back(), "content", tag);
  if (!original) original = tag_last_part(messages.back(), tag);
  if (!original) throw Error("continue_final_message is set, but the final message has no text");
  dict_.set("messages", std::move(messages));
  return std::move(*original);
}

}  // namespace quire::text
