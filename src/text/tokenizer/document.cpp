#include "text/tokenizer/document.h"

#include <optional>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/utf8.h"

namespace quire::text::tokenizer {
namespace {

// Nodes do not carry their paths, which would be built for every token and read almost never.
std::optional<std::string> path_to(const Json* target, const Json& from) {
  if (&from == target) return "";
  if (!from.is_structured()) return std::nullopt;
  size_t index = 0;
  for (auto child = from.begin(); child != from.end(); ++child, ++index) {
    if (const auto rest = path_to(target, *child)) {
      return from.is_object() ? fmt::format(".{}{}", child.key(), *rest)
                              : fmt::format("[{}]{}", index, *rest);
    }
  }
  return std::nullopt;
}

}  // namespace

Node::operator bool() const { return missing_key_.empty() && !value_->is_null(); }
bool Node::is_boolean() const { return *this && value_->is_boolean(); }
bool Node::is_string() const { return *this && value_->is_string(); }
bool Node::is_array() const { return *this && value_->is_array(); }
bool Node::is_object() const { return *this && value_->is_object(); }

bool Node::has(std::string_view key) const { return *this && (*this)[key].missing_key_.empty(); }

Node Node::operator[](std::string_view key) const {
  if (!*this) return *this;
  expect(is_object(), "an object");
  for (const auto& [name, value] : value_->get_ref<const Json::object_t&>()) {
    if (name == key) return {*document_, value};
  }
  return {*document_, *value_, key};
}

Node Node::operator[](size_t index) const {
  if (index >= size()) fail("has too few items");
  return {*document_, (*value_)[index]};
}

size_t Node::size() const {
  expect(is_array(), "a list");
  return value_->size();
}

std::vector<Node> Node::items() const {
  std::vector<Node> items;
  if (!*this) return items;
  items.reserve(size());
  for (const Json& item : *value_) items.push_back({*document_, item});
  return items;
}

std::vector<std::pair<std::string_view, Node>> Node::members() const {
  std::vector<std::pair<std::string_view, Node>> members;
  if (!*this) return members;
  expect(is_object(), "an object");
  members.reserve(value_->size());
  for (const auto& [name, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(name, Node(*document_, value));
  }
  return members;
}

bool Node::boolean() const {
  expect(is_boolean(), "true or false");
  return value_->get<bool>();
}

std::string_view Node::string() const {
  expect(is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

std::string_view Node::character() const {
  expect(utf8::length(string()) == 1, "one character");
  return string();
}

double Node::number() const {
  expect(*this && value_->is_number(), "a number");
  return value_->get<double>();
}

int Node::integer(int low, int high) const {
  const double value = number();
  if (!value_->is_number_integer() || value < low || value > high) {
    fail(fmt::format("must be a whole number from {} to {}", low, high));
  }
  return static_cast<int>(value);
}

void Node::fail(std::string_view fault) const {
  std::string path = path_to(value_, *document_->root_).value_or("");
  if (!missing_key_.empty()) path += fmt::format(".{}", missing_key_);
  throw Error("{}: {} {}", document_->name(), path.empty() ? "the file" : path.substr(1), fault);
}

void Node::unsupported() const { fail(fmt::format("is \"{}\", which is not supported", string())); }

void Node::expect(bool satisfied, std::string_view kind) const {
  if (!satisfied) fail(*this ? fmt::format("must be {}", kind) : "is missing");
}

Document::Document(std::string name, Json root)
    : name_(std::move(name)), root_(std::make_unique<const Json>(std::move(root))) {
  if (!root_->is_object()) throw Error("{} must hold a JSON object", name_);
}

Document::~Document() = default;

Document Document::read(const std::filesystem::path& file) {
  return {file.string(), read_json(file)};
}

Document Document::read_optional(const std::filesystem::path& file) {
  return is_present(file) ? read(file) : parse(file.string(), "{}");
}

Document Document::parse(std::string name, std::string_view text) {
  return {std::move(name), parse_json(text)};
}

bool is_present(const std::filesystem::path& file) {
  std::error_code ignored;
  return exists(std::filesystem::symlink_status(file, ignored));
}

std::vector<Node> steps_of(Node component, std::string_view list) {
  constexpr size_t kMaxSteps = 64;
  if (!component) return {};
  if (component["type"].string() != "Sequence") return {component};
  if (!component[list]) component[list].fail("is missing");

  std::vector<Node> steps;
  for (const Node item : component[list].items()) {
    const std::vector<Node> inner = steps_of(item, list);
    steps.insert(steps.end(), inner.begin(), inner.end());
    if (steps.size() > kMaxSteps) component.fail(fmt::format("has more than {} steps", kMaxSteps));
  }
  return steps;
}

}  // namespace quire::text::tokenizer
