#include "text/parsers/value_types.h"

#include <optional>
#include <unordered_map>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/strings.h"
#include "text/parsers/literal_reader.h"

namespace quire::text::parsers {
namespace {

unsigned bit_of_name(std::string_view type) {
  if (type == "string") return ValueTypes::string;
  if (type == "integer" || type == "number") return ValueTypes::number;
  if (type == "boolean") return ValueTypes::boolean;
  if (type == "null") return ValueTypes::null;
  if (type == "array") return ValueTypes::array;
  return type == "object" ? ValueTypes::object : ValueTypes::kAll;
}

unsigned bit_of_choice(const Json& choice) {
  if (!choice.is_string()) return bit_of_name(choice.type_name());
  const auto& text = choice.get_ref<const std::string&>();
  return trim(text) == text ? ValueTypes::word : ValueTypes::string;
}

const Json& member(const Json& object, const char* key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

// Visits each definition once, so neither cycles nor shared references cost more than their text.
class TypeFinder {
 public:
  explicit TypeFinder(const Json& root) {
    for (const char* group : {"$defs", "definitions"}) {
      for (const auto& [name, schema] : member(root, group).items()) {
        definitions_[fmt::format("#/{}/{}", group, name)] = {&schema};
      }
    }
  }

  unsigned bits_of(const Json& schema, int depth = 0) {
    if (depth == kMaxDepth) return ValueTypes::kAll;
    unsigned bits = 0;
    if (schema.contains("const")) return bit_of_choice(schema["const"]);
    for (const Json& choice : member(schema, "enum")) bits |= bit_of_choice(choice);
    if (bits != 0) return bits;
    // A value that is no list is iterated as a list of one.
    for (const Json& type : member(schema, "type")) {
      if (type.is_string()) bits |= bit_of_name(type.get_ref<const std::string&>());
    }
    if (bits != 0) return bits;
    for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& branch : member(schema, keyword)) bits |= bits_of(branch, depth + 1);
    }
    if (const Json& reference = member(schema, "$ref"); reference.is_string()) {
      bits |= bits_of_definition(reference.get_ref<const std::string&>(), depth + 1);
    }
    return bits != 0 ? bits : ValueTypes::kAll;
  }

 private:
  static constexpr int kMaxDepth = 32;

  struct Definition {
    const Json* unvisited;
    unsigned bits = ValueTypes::kAll;
  };

  unsigned bits_of_definition(const std::string& reference, int depth) {
    const auto found = definitions_.find(reference);
    if (found == definitions_.end()) return ValueTypes::kAll;
    Definition& definition = found->second;
    if (const Json* schema = std::exchange(definition.unvisited, nullptr)) {
      definition.bits = bits_of(*schema, depth);
    }
    return definition.bits;
  }

  std::unordered_map<std::string, Definition> definitions_;
};

std::optional<std::string> rewrite(std::string_view literal, Notation notation) {
  const std::string ended = std::string(literal) + ' ';
  Unread input{ended, true};
  LiteralReader reader(notation);
  std::string json;
  auto status = LiteralReader::Status::reading;
  while (status == LiteralReader::Status::reading && !input.text.empty()) {
    status = reader.read(input, json);
  }
  if (status != LiteralReader::Status::done || !trim(input.text).empty()) return std::nullopt;
  return json;
}

unsigned bit_of_literal(std::string_view json) {
  switch (json.front()) {
    case '"':
      return ValueTypes::string;
    case '{':
      return ValueTypes::object;
    case '[':
      return ValueTypes::array;
    case 'n':
      return ValueTypes::null;
    case 't':
    case 'f':
      return ValueTypes::boolean;
    default:
      return ValueTypes::number;
  }
}

}  // namespace

// Templates print the arguments of earlier calls as Python does, and models follow them.
std::string ValueTypes::json_of(std::string_view text) const {
  std::optional<std::string> json = rewrite(text, Notation::json);
  if (!json) json = rewrite(text, Notation::python);
  const bool may_be_text = (bits & (string | word)) != 0;
  if (json && (!may_be_text || (bits & kLiterals & bit_of_literal(*json)) != 0)) return *json;
  std::string quoted = "\"";
  append_escaped(quoted, (bits & (string | word)) == word ? trim(text) : text);
  return quoted + '"';
}

ParameterTypes parameter_types(const Json& schema) {
  TypeFinder finder(schema);
  ParameterTypes types;
  for (const auto& [name, property] : member(schema, "properties").items()) {
    types[name] = {finder.bits_of(property)};
  }
  return types;
}

}  // namespace quire::text::parsers
