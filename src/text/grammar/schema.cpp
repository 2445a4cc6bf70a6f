#include "text/grammar/schema.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/grammar/schema_algebra.h"
#include "text/grammar/schema_scalars.h"
#include "text/grammar/source.h"

namespace quire::text::grammar {
namespace {

// References and anyOf can make a small schema stand for a huge one, so the bytes read are counted.
constexpr size_t kMaxWork = size_t{16} << 20;
constexpr int kMaxSubschemas = 10'000;
constexpr size_t kMaxProperties = 1000;
constexpr size_t kMaxCountedProperties = 64;

Json take(Json& object, const char* key) {
  Json value = std::move(object[key]);
  object.erase(key);
  return value;
}

// XGrammar keeps an additional property from repeating a name only if that is plain ASCII.
bool has_plain_names(const Json& properties) {
  for (const auto& [name, value] : properties.items()) {
    const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
    if (!std::ranges::all_of(name, is_plain)) return false;
  }
  return true;
}

class Simplifier {
 public:
  Simplifier(const Json& root, SchemaOptions options) : root_(root), options_(options) {}

  Json simplify() {
    try {
      Json result = visit(root_);
      Json definitions = Json::object();
      for (size_t i = 0; i < references_.size(); ++i) {
        path_ = {references_[i]};
        definitions[std::to_string(i)] = visit(resolve(root_, references_[i]));
      }
      if (!definitions.empty()) result["$defs"] = std::move(definitions);
      return result;
    } catch (const Error& fault) {
      std::string place;
      for (const std::string& step : path_) place += (place.empty() ? "" : "/") + step;
      throw Error("{} This is at {:.200} in the schema.", fault.what(), place);
    }
  }

 private:
  // The path stays as it is if this throws, for the message.
  Json visit_at(std::string step, const Json& schema) {
    path_.push_back(std::move(step));
    if (path_.size() > kMaxNesting) throw Error("Schemas nest more than {} deep.", kMaxNesting);
    Json result = visit(schema);
    path_.pop_back();
    return result;
  }

  void spend(size_t bytes) {
    work_ += bytes;
    if (work_ > kMaxWork) throw Error("The schema is too large once its parts are combined.");
  }

  Json read(const Json& schema) {
    if (++subschemas_ > kMaxSubschemas) {
      throw Error("There are more than {} subschemas.", kMaxSubschemas);
    }
    Json assertions = assertions_of(schema);
    spend(dump_json(assertions).size());
    for (const char* keyword : {"properties", "required", "prefixItems", "anyOf", "oneOf"}) {
      if (assertions.contains(keyword) && assertions[keyword].size() > kMaxProperties) {
        throw Error("{} has more than {} entries.", keyword, kMaxProperties);
      }
    }
    return assertions;
  }

  Json visit(const Json& given) {
    Json schema = read(given);
    if (schema.size() == 1 && schema.contains("allOf") && schema["allOf"].size() == 1) {
      return visit_at("allOf/0", schema["allOf"][0]);
    }
    if (schema.size() == 1 && schema.contains("$ref")) return reference(schema["$ref"]);
    schema = flattened(std::move(schema), 0);
    if (schema.contains("oneOf")) return branches(std::move(schema), "oneOf");
    if (schema.contains("anyOf")) return branches(std::move(schema), "anyOf");
    if (schema.contains("const") || schema.contains("enum")) return plain_values(schema);
    Json typed = Json::array();
    for (const std::string& type : types_of(schema)) typed.push_back(of_type(schema, type));
    if (typed.empty()) return Json::object();
    return typed.size() == 1 ? typed[0] : Json{{"anyOf", std::move(typed)}};
  }

  Json reference(const Json& target) {
    const auto& text = target.get_ref<const std::string&>();
    resolve(root_, text);
    const auto [entry, is_new] = numbers_.try_emplace(text, references_.size());
    if (is_new) references_.push_back(text);
    return {{"$ref", fmt::format("#/$defs/{}", entry->second)}};
  }

  // Merges in what $ref and allOf add.
  Json flattened(Json schema, int depth) {
    if (depth > kMaxNesting) throw Error("$ref and allOf nest more than {} deep.", kMaxNesting);
    Json parts = schema.contains("allOf") ? take(schema, "allOf") : Json::array();
    if (schema.contains("$ref")) parts.push_back(resolve(root_, take(schema, "$ref")));
    for (const Json& part : parts) {
      spend(dump_json(schema).size());
      schema = intersect(std::move(schema), flattened(read(part), depth + 1));
    }
    return schema;
  }

  // Keywords beside the list go into each of its branches.
  Json branches(Json schema, const char* keyword) {
    const Json list = take(schema, keyword);
    if (keyword == std::string_view("oneOf")) check_disjoint(list);
    Json result = Json::array();
    for (const Json& branch : list) {
      const Json whole = schema.empty() ? branch : Json{{"allOf", Json::array({schema, branch})}};
      result.push_back(visit_at(fmt::format("{}/{}", keyword, result.size()), whole));
    }
    return {{"anyOf", std::move(result)}};
  }

  void check_disjoint(const Json& list) {
    for (size_t i = 0; i < list.size(); ++i) {
      spend(dump_json(flattened(read(list[i]), 0)).size() * list.size());
      for (size_t j = 0; j < i; ++j) {
        if (are_disjoint(root_, list[i], list[j])) continue;
        throw Error("Branches {} and {} of oneOf may overlap, which is not supported. Use anyOf.",
                    j, i);
      }
    }
  }

  Json of_type(const Json& schema, const std::string& type) {
    if (type == "object") return object(schema);
    if (type == "array") return array(schema);
    if (type == "string") return plain_string(schema, options_.escapes);
    if (type == "integer" || type == "number") return plain_number(schema, type == "integer");
    return {{"type", type}};
  }

  Json array(const Json& schema) {
    const Lengths lengths = counts(schema, "minItems", "maxItems");
    const bool is_old_tuple = schema.contains("items") && schema["items"].is_array();
    if (is_old_tuple && schema.contains("prefixItems")) {
      throw Error("items cannot be a list beside prefixItems.");
    }
    Json prefix = Json::array();
    for (const Json& item : schema.value(is_old_tuple ? "items" : "prefixItems", Json::array())) {
      if (std::ssize(prefix) == lengths.most) break;
      prefix.push_back(visit_at(fmt::format("prefixItems/{}", prefix.size()), item));
    }
    const Json rest = schema.value(is_old_tuple ? "additionalItems" : "items",
                                   Json(prefix.empty() || lengths.least > std::ssize(prefix)));
    Json result{{"type", "array"}, {"items", rest == false ? rest : visit_at("items", rest)}};
    if (!prefix.empty()) result["prefixItems"] = std::move(prefix);
    put_counts(result, lengths, "minItems", "maxItems");
    return result;
  }

  // An object that names properties gets no others unless it asks for them.
  Json object(const Json& schema) {
    Json named = named_properties(schema);
    const bool names_any = schema.contains("properties") || !named.empty();
    Json others = schema.value("additionalProperties", Json(!schema.contains("properties")));
    if ((names_any && options_.closed_objects) || !has_plain_names(named)) others = false;

    Json result{{"type", "object"}};
    if (schema.contains("patternProperties") || schema.contains("propertyNames")) {
      if (!named.empty()) {
        throw Error("patternProperties and propertyNames are not supported beside properties.");
      }
      describe_keys(schema, others, result);
    }
    const bool is_open = others != false || result.contains("patternProperties");
    const Lengths sizes = counts(schema, "minProperties", "maxProperties");
    // A grammar cannot keep keys of the model's choice from repeating.
    if (is_open && sizes.least > 1) throw Error("minProperties above 1 needs a closed object.");
    if (!Lengths{}.within(sizes) && named.size() > kMaxCountedProperties) {
      throw Error("minProperties and maxProperties cannot count more than {} properties.",
                  kMaxCountedProperties);
    }
    put_counts(result, sizes, "minProperties", "maxProperties");
    result["properties"] = std::move(named);
    result["required"] = schema.value("required", std::set<std::string>());
    result["additionalProperties"] =
        others == false ? others : visit_at("additionalProperties", others);
    return result;
  }

  // With those that only `required` names, which XGrammar would leave out.
  Json named_properties(const Json& schema) {
    Json named = schema.value("properties", Json::object());
    for (const std::string& name : schema.value("required", std::vector<std::string>())) {
      if (!named.contains(name)) named[name] = schema.value("additionalProperties", Json(true));
    }
    for (const auto& [name, value] : named.items()) value = visit_at("properties/" + name, value);
    return named;
  }

  void describe_keys(const Json& schema, Json& others, Json& result) {
    const Json patterns = schema.value("patternProperties", Json::object());
    if (patterns.size() + schema.count("propertyNames") > 1) {
      throw Error("patternProperties can have only one pattern, and no propertyNames beside it.");
    }
    for (const auto& [key, value] : patterns.items()) {
      result["patternProperties"][plain_pattern(key, {}, "patternProperties", options_.escapes)] =
          visit_at("patternProperties", value);
      others = false;
    }
    if (schema.contains("propertyNames") && others != false) {
      const Json both = Json::array({{{"type", "string"}}, schema["propertyNames"]});
      result["propertyNames"] = visit_at("propertyNames", {{"allOf", both}});
    }
  }

  const Json& root_;
  SchemaOptions options_;
  std::vector<std::string> path_{"#"};
  std::deque<std::string> references_;  // Each becomes a definition, named by its index.
  std::map<std::string, size_t> numbers_;
  int subschemas_ = 0;
  size_t work_ = 0;
};

}  // namespace

Json plain_schema(const Json& schema, SchemaOptions options) {
  return Simplifier(schema, options).simplify();
}

}  // namespace quire::text::grammar
