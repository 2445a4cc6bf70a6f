#include "server/openai/constraint_fields.h"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace quire::server::openai {
namespace {

using serving::Structure;
using Form = Structure::Kind;
using Slot = std::optional<Structure>;

constexpr int kMaxChoices = 10'000;
constexpr int kMaxBadWords = 1024;
constexpr int kMaxBadWordBytes = 256;
constexpr int kMaxWhitespacePatternBytes = 256;

// JSON that comes as itself or inside a string.
Kind<std::string> json_text() {
  return {"an object, or its JSON in a string",
          [](const Json& value) {
            kind::expect_type(value.is_object() || value.is_string(), value);
            return value.is_string() ? value.get<std::string>() : dump_json(value);
          },
          R"({"type":["object","string"]})"};
}

template <typename T>
Kind<std::vector<T>> some(Kind<T> element, std::string_view plural, int max_size = kind::kNoLimit) {
  Kind<std::vector<T>> list = kind::list_of(std::move(element), plural, max_size);
  return {list.words + ", not empty",
          [read = std::move(list.read)](const Json& value) {
            std::vector<T> result = read(value);
            kind::expect_value(!result.empty(), value);
            return result;
          },
          std::move(list.schema)};
}

Kind<Slot> source(Form form, Kind<std::string> text) {
  return kind::as(std::move(text), [form](std::string source) -> Slot {
    return Structure{form, std::move(source)};
  });
}

Kind<Slot> choices() {
  return kind::as(some(kind::text(), "strings", kMaxChoices), [](auto strings) -> Slot {
    return Structure{.kind = Form::choice, .choices = std::move(strings)};
  });
}

Kind<Slot> any_object() {
  return kind::as(kind::boolean(), [](bool wanted) {
    return wanted ? Slot(Structure{Form::json_object}) : std::nullopt;
  });
}

// A field that may fill `slot`, if no other has. Errors put `path` before its name.
Field structure_field(std::string_view name, Slot& slot, Kind<Slot> kind, std::string_view meaning,
                      std::string_view path = "") {
  Field result = field(name, slot, kind, meaning);
  result.read = [&slot, read = std::move(kind.read),
                 blamed = fmt::format("{}{}", path, name)](const Json& value) {
    Slot given = read(value);
    if (!given) return;
    if (slot) throw RequestError(blamed, "{} and {} cannot both be given.", slot->field, blamed);
    slot = std::move(given);
    if (slot->field.empty()) slot->field = blamed;
  };
  return result;
}

struct StructuredOutputs {
  static constexpr std::string_view kPath = "structured_outputs.";

  Slot structure;
  std::optional<std::string> whitespace_pattern;
  bool compact = false;
  bool closed_objects = false;

  Fields fields() {
    const auto form = [&](std::string_view name, Kind<Slot> kind) {
      return structure_field(name, structure, std::move(kind), "", kPath);
    };
    return {
        form("json", source(Form::json_schema, json_text())),
        form("regex", source(Form::regex, kind::text())),
        form("choice", choices()),
        form("grammar", source(Form::grammar, kind::text())),
        form("json_object", any_object()),
        form("structural_tag", source(Form::structural_tag, json_text())),
        field("whitespace_pattern", whitespace_pattern, kind::text(kMaxWhitespacePatternBytes), ""),
        field("disable_any_whitespace", compact, kind::boolean(), ""),
        field("disable_additional_properties", closed_objects, kind::boolean(), ""),
    };
  }
};

// Its options also apply to a structure that another field gave.
Field structured_outputs(Slot& slot) {
  static const std::string kSchema = schema_of(StructuredOutputs().fields());
  const auto read = [&slot](const Json& value) {
    kind::expect_type(value.is_object(), value);
    StructuredOutputs given{slot};
    read_fields(value, given.fields(), StructuredOutputs::kPath);
    if (given.structure) {
      given.structure->whitespace_pattern = given.whitespace_pattern;
      given.structure->compact = given.compact;
      given.structure->closed_objects = given.closed_objects;
    } else if (!std::ranges::all_of(value, &Json::is_null)) {
      throw RequestError("structured_outputs",
                         "structured_outputs needs one of json, regex, choice, grammar, "
                         "json_object and structural_tag.");
    }
    return given.structure;
  };
  return field("structured_outputs", slot, Kind<Slot>{"an object", read, kSchema},
               "One of `json`, `regex`, `choice`, `grammar`, `json_object` and `structural_tag`. "
               "See [structured output](structured-output.md).");
}

struct ResponseFormat {
  std::string type;
  const Json* json_schema = nullptr;

  Fields fields() {
    return {
        required(field("type", type,
                       kind::one_of({"text", "json_object", "json_schema", "structural_tag"}), "")),
        field("json_schema", json_schema, kind::object(kind::kNoLimit), "")};
  }
};

Slot read_response_format(const Json& value) {
  kind::expect_type(value.is_object(), value);
  ResponseFormat format;
  read_fields(value, format.fields(), "response_format.");
  if (format.type == "text") return std::nullopt;
  if (format.type == "json_object") return Structure{Form::json_object};
  if (format.type == "structural_tag") return Structure{Form::structural_tag, dump_json(value)};
  if (format.json_schema == nullptr) {
    throw RequestError("response_format.json_schema",
                       "response_format.json_schema is required when the type is json_schema.");
  }
  Structure structure{Form::json_schema};
  read_fields(*format.json_schema, {required(field("schema", structure.source, json_text(), ""))},
              "response_format.json_schema.");
  return structure;
}

Kind<Slot> response_format() {
  static const std::string kSchema = schema_of(ResponseFormat().fields());
  return {"an object", read_response_format, kSchema};
}

Field old_whitespace_pattern(Slot& slot) {
  const auto apply = [&slot](std::string pattern) {
    Slot structure = slot;
    if (structure) structure->whitespace_pattern = std::move(pattern);
    return structure;
  };
  return field("guided_whitespace_pattern", slot,
               kind::as(kind::text(kMaxWhitespacePatternBytes), apply),
               "Old name of `structured_outputs.whitespace_pattern`.");
}

}  // namespace

// Fields are read in this order, so those that add options to a structure come after the rest.
Fields constraint_fields(serving::Request& request) {
  Slot& slot = request.structure;
  return {
      structure_field("response_format", slot, response_format(),
                      "Its `type` is `text`, `json_object`, `json_schema` or `structural_tag`."),
      structure_field("guided_json", slot, source(Form::json_schema, json_text()),
                      "Old name of `structured_outputs.json`."),
      structure_field("guided_regex", slot, source(Form::regex, kind::text()),
                      "Old name of `structured_outputs.regex`."),
      structure_field("guided_choice", slot, choices(), "Old name of `structured_outputs.choice`."),
      structure_field("guided_grammar", slot, source(Form::grammar, kind::text()),
                      "Old name of `structured_outputs.grammar`."),
      structure_field("structural_tag", slot, source(Form::structural_tag, json_text()),
                      "Old name of `structured_outputs.structural_tag`."),
      structured_outputs(slot),
      old_whitespace_pattern(slot),
      field("allowed_token_ids", request.allowed_tokens, some(kind::token_id(), "token ids"),
            "No other token is drawn, not even EOS."),
      field("bad_words", request.bad_words,
            kind::list_of(kind::text(kMaxBadWordBytes), "strings", kMaxBadWords),
            "A word's last token cannot follow the rest of it, with or without a leading space."),
  };
}

}  // namespace quire::server::openai
