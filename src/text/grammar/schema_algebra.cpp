#include "text/grammar/schema_algebra.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string_view>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace quire::text::grammar {
namespace {

bool is_anything(const Json&) { return true; }
bool is_text(const Json& value) { return value.is_string(); }
bool is_number(const Json& value) { return value.is_number(); }
bool is_map(const Json& value) { return value.is_object(); }
bool is_list(const Json& value) { return value.is_array() && !value.empty(); }
bool is_schema(const Json& value) { return value.is_object() || value.is_boolean(); }
bool is_items(const Json& value) { return is_schema(value) || value.is_array(); }
bool is_names(const Json& value) { return value.is_array() && std::ranges::all_of(value, is_text); }
bool is_whole(const Json& value) {
  return value.is_number() && std::floor(value.get<double>()) == value.get<double>();
}
bool is_count(const Json& value) { return is_whole(value) && value.get<double>() >= 0; }
bool is_type(const Json& value) {
  constexpr auto kTypes = std::to_array<std::string_view>(
      {"null", "boolean", "integer", "number", "string", "array", "object"});
  return value.is_string() && std::ranges::count(kTypes, value.get<std::string>()) != 0;
}
bool is_types(const Json& value) {
  return is_type(value) || (is_list(value) && std::ranges::all_of(value, is_type));
}

struct Keyword {
  std::string_view name;
  bool (*is_valid)(const Json&) = nullptr;  // Null if no grammar can keep it.
  std::string_view type;                    // The only type that it is about.
};

constexpr auto kKeywords = std::to_array<Keyword>({
    {"type", is_types},
    {"const", is_anything},
    {"enum", is_list},
    {"$ref", is_text},
    {"allOf", is_list},
    {"anyOf", is_list},
    {"oneOf", is_list},
    {"minimum", is_number, "number"},
    {"maximum", is_number, "number"},
    {"exclusiveMinimum", is_number, "number"},
    {"exclusiveMaximum", is_number, "number"},
    {"multipleOf", is_number, "number"},
    {"minLength", is_count, "string"},
    {"maxLength", is_count, "string"},
    {"pattern", is_text, "string"},
    {"format", is_text, "string"},
    {"items", is_items, "array"},
    {"prefixItems", is_list, "array"},
    {"additionalItems", is_schema, "array"},
    {"minItems", is_count, "array"},
    {"maxItems", is_count, "array"},
    {"properties", is_map, "object"},
    {"required", is_names, "object"},
    {"additionalProperties", is_schema, "object"},
    {"patternProperties", is_map, "object"},
    {"propertyNames", is_schema, "object"},
    {"minProperties", is_count, "object"},
    {"maxProperties", is_count, "object"},
    {"uniqueItems"},
    {"contains"},
    {"minContains"},
    {"maxContains"},
    {"unevaluatedItems"},
    {"unevaluatedProperties"},
    {"dependencies"},
    {"dependentRequired"},
    {"dependentSchemas"},
    {"not"},
    {"if"},
    {"$dynamicRef"},
    {"$recursiveRef"},
});

const Keyword* find_keyword(std::string_view name) {
  const auto* found = std::ranges::find(kKeywords, name, &Keyword::name);
  return found == kKeywords.end() ? nullptr : found;
}

Json type_list(const Json& type) { return type.is_array() ? type : Json::array({type}); }

bool holds(const Json& list, const Json& value) {
  return std::find(list.begin(), list.end(), value) != list.end();
}

bool has_type(const Json& value, const Json& types) {
  return holds(types, value.type_name()) || (is_whole(value) && holds(types, "integer"));
}

Json common_types(const Json& left, const Json& right) {
  Json common = Json::array();
  const auto keep = [&](const Json& from, const Json& in) {
    for (const Json& type : from) {
      const bool fits = holds(in, type) || (type == "integer" && holds(in, "number"));
      if (fits && !holds(common, type)) common.push_back(type);
    }
  };
  keep(type_list(left), type_list(right));
  keep(type_list(right), type_list(left));
  return common;
}

Json both_schemas(const Json& left, const Json& right) {
  return {{"allOf", Json::array({left, right})}};
}

Json combine(const std::string& keyword, Json left, const Json& right) {
  if (keyword.starts_with("min") || keyword == "exclusiveMinimum") return std::max(left, right);
  if (keyword.starts_with("max") || keyword == "exclusiveMaximum") return std::min(left, right);
  if (keyword == "required" || keyword == "allOf") {
    left.insert(left.end(), right.begin(), right.end());
    return left;
  }
  if (keyword == "properties") {
    for (const auto& [name, schema] : right.items()) {
      left[name] = left.contains(name) ? both_schemas(left[name], schema) : schema;
    }
    return left;
  }
  if (keyword == "type") {
    if (Json common = common_types(left, right); !common.empty()) return common;
  }
  throw Error("allOf, or a keyword beside $ref, anyOf or oneOf, gives {} two values.", keyword);
}

// A keyword such as additionalProperties is about what its own schema leaves over, and merging
// must not change what that is.
void check_leftovers(const Json& one, const Json& other) {
  const auto differs = [&](const char* keyword) {
    return other.contains(keyword) && (!one.contains(keyword) || one[keyword] != other[keyword]);
  };
  if (one.contains("items") && differs("prefixItems")) {
    throw Error("items cannot be combined with the prefixItems of another schema.");
  }
  if (one.value("additionalProperties", Json(true)) == true) return;
  const Json own = one.value("properties", Json::object());
  const Json others = other.value("properties", Json::object());
  bool adds = differs("patternProperties");
  for (const auto& [name, schema] : others.items()) adds = adds || !own.contains(name);
  if (adds) {
    throw Error("additionalProperties cannot be combined with the properties of another schema.");
  }
}

std::string percent_decoded(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view code = text.substr(1, 2);
    unsigned char byte = 0;
    const bool is_coded = text[0] == '%' && code.size() == 2 &&
                          std::from_chars(code.begin(), code.end(), byte, 16).ptr == code.end();
    result += is_coded ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_coded ? 3 : 1);
  }
  return result;
}

const Json& followed(const Json& root, const Json& schema) {
  const bool refers = schema.is_object() && schema.contains("$ref") && schema["$ref"].is_string();
  return refers ? resolve(root, schema["$ref"].get<std::string>()) : schema;
}

bool lists_values(const Json& assertions) {
  return assertions.contains("const") || assertions.contains("enum");
}

// Objects are passed over, as Json compares them with regard to the order of their keys.
bool excludes_values(const Json& assertions, const Json& values) {
  const Json own = lists_values(assertions) ? listed_values(assertions) : Json();
  return std::ranges::all_of(values, [&](const Json& value) {
    if (assertions.contains("type") && !has_type(value, type_list(assertions["type"]))) return true;
    return own.is_array() && value.is_primitive() && !holds(own, value);
  });
}

bool differ_in_value(const Json& left, const Json& right) {
  if (lists_values(left)) return excludes_values(right, listed_values(left));
  if (lists_values(right)) return excludes_values(left, listed_values(right));
  return left.contains("type") && right.contains("type") &&
         common_types(left["type"], right["type"]).empty();
}

// Whether `one` requires a property that `other` forbids, or gives other values.
bool differ_in_property(const Json& root, const Json& one, const Json& other) {
  if (one.value("type", Json()) != "object" || !one.contains("required")) return false;
  const Json own = one.value("properties", Json::object());
  const Json others = other.value("properties", Json::object());
  return std::ranges::any_of(one["required"], [&](const Json& required) {
    const auto& name = required.get_ref<const std::string&>();
    if (!others.contains(name)) {
      return other.value("additionalProperties", Json()) == false &&
             !other.contains("patternProperties");
    }
    return own.contains(name) && differ_in_value(assertions_of(followed(root, own[name])),
                                                 assertions_of(followed(root, others[name])));
  });
}

}  // namespace

Json assertions_of(const Json& schema) {
  Json result = Json::object();
  if (schema == true) return result;
  if (schema == false) throw Error("The schema false allows no value.");
  if (!schema.is_object()) throw Error("A schema must be an object, not {}.", schema.type_name());
  for (const auto& [name, value] : schema.items()) {
    const Keyword* keyword = find_keyword(name);
    if (keyword == nullptr || (name == "uniqueItems" && value == false)) continue;
    if (keyword->is_valid == nullptr) throw Error("The keyword {} is not supported.", name);
    if (!keyword->is_valid(value)) {
      throw Error("The keyword {} cannot be {:.40}.", name, dump_json(value));
    }
    result[name] = value;
  }
  return result;
}

const Json& resolve(const Json& root, const std::string& reference) {
  if (!reference.starts_with('#')) {
    throw Error("$ref must point within the schema, which \"{:.80}\" does not.", reference);
  }
  try {
    return root.at(Json::json_pointer(percent_decoded(reference.substr(1))));
  } catch (const Json::exception&) {
    throw Error("$ref points to \"{:.80}\", which does not exist.", reference);
  }
}

Json intersect(Json left, const Json& right) {
  check_leftovers(left, right);
  check_leftovers(right, left);
  for (const auto& [keyword, value] : right.items()) {
    const bool differs = left.contains(keyword) && left[keyword] != value;
    left[keyword] = differs ? combine(keyword, left[keyword], value) : value;
  }
  return left;
}

std::vector<std::string> types_of(const Json& assertions) {
  std::vector<std::string> types;
  const auto add = [&](std::string_view type) {
    if (!type.empty() && std::ranges::count(types, type) == 0) types.emplace_back(type);
  };
  if (assertions.contains("type")) {
    for (const Json& type : type_list(assertions["type"])) add(type.get<std::string>());
  } else {
    for (const auto& [name, value] : assertions.items()) add(find_keyword(name)->type);
  }
  return types;
}

Json listed_values(const Json& assertions) {
  const bool is_constant = assertions.contains("const");
  const Json types = type_list(assertions.value("type", Json()));
  Json values = Json::array();
  for (const Json& value : is_constant ? Json::array({assertions["const"]}) : assertions["enum"]) {
    if (is_constant && assertions.contains("enum") && !holds(assertions["enum"], value)) continue;
    if (!assertions.contains("type") || has_type(value, types)) values.push_back(value);
  }
  return values;
}

bool are_disjoint(const Json& root, const Json& left, const Json& right) {
  const Json one = assertions_of(followed(root, left));
  const Json other = assertions_of(followed(root, right));
  return differ_in_value(one, other) || differ_in_property(root, one, other) ||
         differ_in_property(root, other, one);
}

}  // namespace quire::text::grammar
