#include "server/json_node.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "server/errors.h"

namespace quire::server {

JsonNode::JsonNode(const Json* value, std::string path)
    : value_(value == nullptr || value->is_null() ? nullptr : value), path_(std::move(path)) {}

bool JsonNode::is_text() const { return present() && value_->is_string(); }

bool JsonNode::is_list() const { return present() && value_->is_array(); }

JsonNode JsonNode::operator[](std::string_view key) const {
  const auto member = object().find(key);
  return {member == value_->end() ? nullptr : &*member, fmt::format("{}.{}", path_, key)};
}

void JsonNode::for_each(const std::function<void(const JsonNode&)>& visit) const {
  expect(is_list(), "a list");
  for (size_t i = 0; i < value_->size(); ++i) {
    visit({&(*value_)[i], fmt::format("{}[{}]", path_, i)});
  }
}

const std::string& JsonNode::text() const {
  expect(is_text(), "a string");
  return value_->get_ref<const std::string&>();
}

bool JsonNode::boolean() const {
  expect(present() && value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

const Json& JsonNode::object() const {
  expect(present() && value_->is_object(), "an object");
  return *value_;
}

std::string JsonNode::text_or(std::string_view fallback) const {
  return present() ? text() : std::string(fallback);
}

std::string JsonNode::json_or(std::string_view fallback) const {
  return present() ? dump_json(*value_) : std::string(fallback);
}

void JsonNode::refuse(std::string_view supported) const {
  throw RequestError(path_, "{} is \"{:.60}\", but only {} supported.", path_, text(), supported);
}

void JsonNode::expect(bool holds, std::string_view what) const {
  if (!holds) throw ShapeError(path_, "{} must be {}.", path_, what);
}

std::optional<std::string> as_json_object(std::string_view text) {
  try {
    const Json value = parse_json(text);
    return value.is_object() ? std::optional(dump_json(value)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace quire::server
