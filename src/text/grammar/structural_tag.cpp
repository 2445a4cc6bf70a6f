#include "text/grammar/structural_tag.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema.h"

namespace quire::text::grammar {
namespace {

constexpr int kMaxFormats = 4096;
constexpr size_t kMaxPlainBytes = 4 * kMaxSourceBytes;

const Json& member(const Json& object, const char* name) {
  if (object.is_object() && object.contains(name)) return object[name];
  throw Error("A part of the structural tag lacks \"{}\".", name);
}

std::string text_member(const Json& object, const char* name) {
  const Json& value = member(object, name);
  if (!value.is_string()) throw Error("In a structural tag, \"{}\" must be a string.", name);
  return value;
}

Json format_of(const Json& tag) {
  if (!tag.contains("structures")) return member(tag, "format");
  Json tags = Json::array();
  for (const Json& structure : tag["structures"]) {
    const Json content{{"type", "json_schema"}, {"json_schema", member(structure, "schema")}};
    tags.push_back({{"type", "tag"},
                    {"begin", member(structure, "begin")},
                    {"content", content},
                    {"end", member(structure, "end")}});
  }
  return {{"type", "triggered_tags"}, {"triggers", member(tag, "triggers")}, {"tags", tags}};
}

class Rewriter {
 public:
  explicit Rewriter(const JsonStyle& style) : style_(style) {}

  PlainTag rewrite(Json format) && {
    visit(format, 0);
    result_.json = dump_json({{"type", "structural_tag"}, {"format", std::move(format)}});
    return std::move(result_);
  }

 private:
  void visit(Json& format, int depth) {
    if (depth > kMaxNesting) throw Error("Formats nest more than {} deep.", kMaxNesting);
    if (++formats_ > kMaxFormats) throw Error("There are more than {} formats.", kMaxFormats);
    // Without a type, XGrammar tries each in turn, which takes exponential time.
    if (format.contains("begin") && !format.contains("type")) format["type"] = "tag";
    const std::string type = text_member(format, "type");
    if (type == "json_schema" || type == "qwen_xml_parameter") return rewrite_schema(format);
    if (type == "regex") {
      format["pattern"] = plain_regex(text_member(format, "pattern"));
    } else if (type == "grammar") {
      check_rules(text_member(format, "grammar"), format.value("syntax", Json()) == "lark");
    } else if (type == "repeat") {
      for (const char* bound : {"min", "max"}) {
        const Json& count = member(format, bound);
        if (count > kMaxRepeat) throw Error("A repeat's {} cannot be above {}.", bound, kMaxRepeat);
      }
    }
    for (const auto& [key, value] : format.items()) {
      const bool excludes = key.starts_with("exclude");
      if (key != "type" && key != "min" && !key.starts_with("max") && !excludes)
        descend(value, depth);
    }
  }

  void descend(Json& value, int depth) {
    if (value.is_object()) {
      visit(value, depth + 1);
    } else if (value.is_array()) {
      for (Json& element : value) descend(element, depth);
    } else if (value.is_string()) {
      result_.literals += value.get<std::string>() + '\n';
    } else if (value.is_number_integer()) {
      result_.token_ids.insert(value.get<int64_t>());
    }
  }

  void rewrite_schema(Json& format) {
    if (format.value("any_order", Json(false)) != false) {
      throw Error("any_order is not supported, as it lets required properties go missing.");
    }
    const bool is_json =
        format["type"] == "json_schema" && format.value("style", Json("json")) == "json";
    format["json_schema"] =
        plain_schema(member(format, "json_schema"),
                     {.closed_objects = style_.closed_objects, .escapes = is_json});
    schema_bytes_ += dump_json(format["json_schema"]).size();
    if (schema_bytes_ > kMaxPlainBytes) throw Error("The structural tag's schemas are too large.");
    const int most = style_.compact ? 1 : kMaxWhitespace;
    Json& whitespace = format["max_whitespace_cnt"];
    if (!whitespace.is_number() || whitespace > most) whitespace = most;
  }

  const JsonStyle& style_;
  PlainTag result_;
  int formats_ = 0;
  size_t schema_bytes_ = 0;
};

}  // namespace

PlainTag plain_tag(const Json& tag, const JsonStyle& style) {
  if (style.whitespace_pattern) throw Error("A structural tag takes no whitespace_pattern.");
  return Rewriter(style).rewrite(format_of(tag));
}

}  // namespace quire::text::grammar
