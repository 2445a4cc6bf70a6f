#include "serving/chat_tools.h"

#include <algorithm>
#include <set>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/strings.h"
#include "serving/request_node.h"
#include "text/parsers/syntax.h"

namespace quire::serving {
namespace {

using Mode = ToolChoice::Mode;
using text::parsers::Place;
using text::parsers::Rule;
using text::parsers::Spelling;
using text::parsers::ToolFormat;

constexpr size_t kMaxTools = 4096;

Tool read_tool(const RequestNode& node) {
  const RequestNode type = node["type"];
  type.expect(!type.present() || type.value == "function", "\"function\"");
  const RequestNode function = node["function"];
  const RequestNode name = function["name"];
  Tool tool{.name = name.text()};
  name.expect(!tool.name.empty() && tool.name.size() <= text::parsers::kMaxNameBytes &&
                  trim(tool.name) == tool.name &&
                  std::ranges::all_of(tool.name, text::parsers::is_name_byte),
              fmt::format("1 to {} bytes, with no quotes, brackets, backslashes, control "
                          "characters or outer spaces",
                          text::parsers::kMaxNameBytes));
  if (const RequestNode description = function["description"]; description.present()) {
    description.text();
  }
  if (const RequestNode parameters = function["parameters"]; parameters.present()) {
    parameters.expect(parameters.value.is_object(), "a JSON schema, which is an object");
    if (!parameters.value.empty()) tool.parameters = &parameters.value;
  }
  const RequestNode strict = function["strict"];
  strict.expect(!strict.present() || strict.value.is_boolean(), "true or false");
  tool.strict = strict.value == true;
  return tool;
}

// A name that holds a marker which ends names would come back as another tool's.
void check_name(const RequestNode& name, const ToolFormat& format) {
  for (const Rule& rule : format.rules) {
    if (rule.from != Place::name || name.text().find(rule.marker) == std::string::npos) continue;
    throw RequestError(name.path, "{} cannot hold \"{}\", which ends a name in this model's calls.",
                       name.path, rule.marker);
  }
}

// The parts of a structural tag.

Json literal(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }

Json pattern(std::string_view regex) { return {{"type", "regex"}, {"pattern", regex}}; }

Json conforming(Json schema, std::string_view style = "json") {
  return {{"type", "json_schema"}, {"json_schema", std::move(schema)}, {"style", style}};
}

Json sequence(std::vector<Json> elements) {
  std::erase(elements, literal(""));
  return {{"type", "sequence"}, {"elements", std::move(elements)}};
}

Json either(std::vector<Json> elements) {
  return {{"type", "or"}, {"elements", std::move(elements)}};
}

Json any_object() { return {{"type", "object"}, {"additionalProperties", true}}; }

Json arguments_schema(const Tool& tool, bool enforced) {
  if (!enforced) return any_object();
  if (tool.parameters == nullptr) {
    return {{"type", "object"}, {"properties", Json::object()}, {"additionalProperties", false}};
  }
  Json schema = *tool.parameters;
  if (schema.contains("properties")) schema.emplace("type", "object");
  return schema;
}

// From a call's name to the end of its arguments.
Json call_of(const ToolFormat& format, const Tool& tool, bool enforced) {
  std::string begin = tool.name;
  Json content = conforming(arguments_schema(tool, enforced), format.spelling.style);
  if (format.ids == text::parsers::IdStyle::numbered) {
    content = sequence({pattern(":[0-9]{1,6}"), literal(format.spelling.middle), content});
  } else {
    begin += format.spelling.middle;
  }
  return {{"type", "tag"}, {"begin", begin}, {"content", std::move(content)}, {"end", ""}};
}

// A grammar allows only the special tokens that its tag spells out, which a style's own are not.
Json style_markers(const ToolFormat& format) {
  Json markers = Json::array();
  if (format.notation == text::parsers::Notation::gemma) {
    markers.push_back(text::parsers::kGemmaQuote);
  }
  for (const Rule& rule : format.rules) {
    if (rule.from >= Place::parameters && rule.from <= Place::value) markers.push_back(rule.marker);
  }
  return markers;
}

// All that follows the trigger.
Json calls_of(const ToolFormat& format, std::span<const Tool> tools, const ToolChoice& choice) {
  Json calls = Json::array();
  for (const Tool& tool : tools) {
    if (choice.mode == Mode::named && tool.name != choice.name) continue;
    calls.push_back(call_of(format, tool, tool.strict || choice.mode != Mode::automatic));
  }
  const Spelling& spelling = format.spelling;
  const bool only_one = !choice.parallel || choice.mode == Mode::named || spelling.next.empty();
  const Json list{{"type", "tags_with_separator"}, {"tags", std::move(calls)},
                  {"separator", spelling.next},    {"at_least_one", true},
                  {"stop_after_first", only_one},  {"markers", style_markers(format)}};
  return sequence({literal(spelling.first), list, literal(spelling.last)});
}

Json only_calls(const Spelling& spelling, const Json& calls) {
  return sequence({literal(spelling.lead), literal(spelling.trigger), calls});
}

Json text_or_calls(const ToolFormat& format, const Json& calls, bool parallel) {
  const Spelling& spelling = format.spelling;
  if (spelling.trigger.empty()) return either({calls, pattern(R"(\s*[^\s\[][\s\S]*)")});
  // The parser would take a call that begins in another way, with its arguments unchecked.
  Json shortcuts = Json::array();
  for (const Rule& rule : format.rules) {
    const bool begins_call = rule.from == Place::text && rule.to == Place::name;
    if (begins_call && !rule.marker.starts_with(spelling.trigger)) shortcuts.push_back(rule.marker);
  }
  return {{"type", "dispatch"},
          {"excludes", std::move(shortcuts)},
          {"rules", Json::array({Json::array({spelling.trigger, calls})})},
          {"loop", parallel}};
}

bool is_json(const Structure& structure) {
  return structure.kind == Structure::Kind::json_schema ||
         structure.kind == Structure::Kind::json_object;
}

Json schema_of(const Structure& answer) {
  if (answer.kind == Structure::Kind::json_object) return any_object();
  try {
    return parse_json(answer.source);
  } catch (const Error& fault) {
    throw RequestError(answer.field, "{} is not valid JSON: {}", answer.field, fault.what());
  }
}

Structure with_tag(Structure structure, const Json& format, std::string field) {
  structure.kind = Structure::Kind::structural_tag;
  structure.source = dump_json({{"type", "structural_tag"}, {"format", format}});
  structure.field = std::move(field);
  return structure;
}

}  // namespace

std::vector<Tool> read_tools(const Chat& chat, const ToolFormat* format) {
  std::vector<Tool> tools;
  std::set<std::string> names;
  if (chat.tools != nullptr) {
    const RequestNode list{*chat.tools, "tools"};
    list.expect(chat.tools->size() <= kMaxTools, fmt::format("at most {} tools", kMaxTools));
    list.for_each([&](const RequestNode& node) {
      Tool tool = read_tool(node);
      if (format != nullptr && chat.tool_choice.mode != Mode::none) {
        check_name(node["function"]["name"], *format);
      }
      if (names.insert(tool.name).second) tools.push_back(std::move(tool));
    });
  }
  const ToolChoice& choice = chat.tool_choice;
  if (choice.mode == Mode::required && tools.empty()) {
    throw RequestError("tool_choice", "tool_choice requires a call, but there are no tools.");
  }
  if (choice.mode == Mode::named && !names.contains(choice.name)) {
    throw RequestError("tool_choice", "tool_choice names \"{:.80}\", which is not among the tools.",
                       choice.name);
  }
  return tools;
}

std::optional<Structure> structure_for_tools(const ToolFormat& format, std::span<const Tool> tools,
                                             const ToolChoice& choice,
                                             const std::optional<Structure>& answer,
                                             std::string_view answer_start) {
  const bool forced = choice.mode != Mode::automatic;
  const bool strict = std::ranges::any_of(tools, &Tool::strict);
  // Any other form covers the whole output, calls included.
  const bool allows_calls = answer && is_json(*answer);
  if (!forced && !strict && !allows_calls) return std::nullopt;
  if (answer && !allows_calls) {
    throw RequestError(answer->field,
                       "{} cannot be combined with strict tools, or a tool_choice that forces a "
                       "call. Only a JSON format can.",
                       answer->field);
  }
  const Json calls = calls_of(format, tools, choice);
  if (forced) return with_tag({}, only_calls(format.spelling, calls), "tools");
  if (!answer && answer_start.empty()) {
    return with_tag({}, text_or_calls(format, calls, choice.parallel), "tools");
  }
  const Json reply = answer ? conforming(schema_of(*answer)) : Json{{"type", "any_text"}};
  const Json turn =
      either({only_calls(format.spelling, calls), sequence({literal(answer_start), reply})});
  if (!answer) return with_tag({}, turn, "tools");
  return with_tag(*answer, turn, strict ? answer->field + " or tools" : answer->field);
}

}  // namespace quire::serving
