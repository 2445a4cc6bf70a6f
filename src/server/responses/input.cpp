#include "server/responses/input.h"

#include <utility>

#include "server/errors.h"
#include "server/field_sets.h"

namespace quire::server::responses {
namespace {

using Mode = serving::ToolChoice::Mode;

constexpr const char* kString = R"({"type":"string"})";

constexpr const char* kContentSchema =
    R"({"anyOf":[{"type":"string"},{"type":"array","items":{"anyOf":[{"type":"object","properties":)"
    R"({"type":{"enum":["input_text","output_text","reasoning_text"]},"text":{"type":"string"}},)"
    R"("required":["type","text"]},{"type":"object","properties":{"type":{"const":"input_image"},)"
    R"("image_url":{"type":"string"}},"required":["type","image_url"]}]}}]})";

std::string item_schema() {
  return kind::either_schema(
      {object_schema({{"role", R"({"enum":["user","assistant","system","developer"]})"},
                      {"content", kContentSchema}}),
       object_schema({{"type", R"({"const":"function_call"})"},
                      {"call_id", kString},
                      {"name", kString},
                      {"arguments", kString}}),
       object_schema({{"type", R"({"const":"function_call_output"})"},
                      {"call_id", kString},
                      {"output", kContentSchema}}),
       object_schema({{"type", R"({"const":"reasoning"})"}})});
}

std::string function_schema() {
  return object_schema({{"type", R"({"const":"function"})"}, {"name", kString}});
}

std::string text_of(const JsonNode& part, std::string_view supported) {
  const JsonNode type = part["type"];
  const bool refusal = type.text() == "refusal";
  if (!refusal && type.text() != "text" && !type.text().ends_with("_text")) type.refuse(supported);
  return part[refusal ? "refusal" : "text"].text();
}

// A string, or a list of parts that are text.
std::vector<std::string> texts_of(const JsonNode& content) {
  if (!content.is_list()) return {content.text()};
  std::vector<std::string> texts;
  content.for_each([&](const JsonNode& part) { texts.push_back(text_of(part, "text is")); });
  return texts;
}

// The same, with images too.
std::vector<Transcript::Part> parts_of(const JsonNode& content) {
  if (!content.is_list()) return {{content.text()}};
  std::vector<Transcript::Part> parts;
  content.for_each([&](const JsonNode& part) {
    if (part["type"].text() != "input_image")
      return parts.push_back({text_of(part, "text and input_image are")});
    if (const JsonNode file = part["file_id"]; file.present())
      throw RequestError(file.path(), "{} is not supported: give image_url.", file.path());
    parts.push_back({part["image_url"].text(), part.path()});
  });
  return parts;
}

// The assistant's reasoning, text and calls are separate items here, and one message in a chat.
void add_message(const JsonNode& item, Transcript& transcript) {
  const JsonNode role = item["role"];
  if (role.text() == "user" || role.text() == "system" || role.text() == "developer") {
    transcript.start(role.text());
  } else if (role.text() != "assistant") {
    role.refuse("user, assistant, system and developer are");
  }
  for (Transcript::Part& part : parts_of(item["content"]))
    transcript.add(role.text(), std::move(part));
}

void add_reasoning(const JsonNode& item, Transcript& transcript) {
  for (const char* key : {"content", "summary"}) {
    const auto texts = item[key].present() ? texts_of(item[key]) : std::vector<std::string>();
    for (const std::string& text : texts) transcript.add_reasoning(text);
    if (!texts.empty()) return;
  }
  if (const JsonNode sealed = item["encrypted_content"]; !sealed.text_or("").empty()) {
    throw RequestError(sealed.path(), "{} is not supported.", sealed.path());
  }
}

void add_call(const JsonNode& item, Transcript& transcript) {
  const JsonNode node = item["arguments"];
  std::optional<std::string> arguments = as_json_object(node.text().empty() ? "{}" : node.text());
  if (!arguments) throw RequestError(node.path(), "{} must spell a JSON object.", node.path());
  transcript.add_call(item["call_id"].text(), item["name"].text(), std::move(*arguments));
}

void add_item(const JsonNode& item, Transcript& transcript) {
  const std::string type = item["type"].text_or("message");
  if (type == "message") {
    add_message(item, transcript);
  } else if (type == "reasoning") {
    add_reasoning(item, transcript);
  } else if (type == "function_call") {
    add_call(item, transcript);
  } else if (type == "function_call_output") {
    transcript.add_result(item["call_id"].text(), parts_of(item["output"]));
  } else {
    item["type"].refuse("message, reasoning, function_call and function_call_output are");
  }
}

}  // namespace

Kind<const Json*> input_kind() {
  static const std::string schema =
      kind::either_schema({kString, kind::list_schema(item_schema())});
  return kind::unread("a string or a list of items", schema);
}

Kind<const Json*> tools_kind() {
  return kind::unread("a list of functions", kind::list_schema(function_schema()));
}

Kind<const Json*> tool_choice_kind() {
  return kind::unread(
      R"("none", "auto", "required" or a function)",
      kind::either_schema({R"({"enum":["none","auto","required"]})", function_schema()}));
}

Kind<const Json*> format_kind() {
  return kind::unread(
      "an object",
      kind::either_schema({object_schema({{"type", R"({"enum":["text","json_object"]})"}}),
                           object_schema({{"type", R"({"const":"json_schema"})"},
                                          {"schema", R"({"type":"object"})"}})}));
}

bool read_input(const JsonNode& input, Transcript& transcript) {
  if (input.is_text()) {
    transcript.start("user");
    transcript.add_text("user", input.text());
    return false;
  }
  if (!input.is_list()) throw ShapeError("input", "input must be a string or a list of items.");
  bool unfinished = false;
  input.for_each([&](const JsonNode& item) {
    add_item(item, transcript);
    const std::string status = item["status"].text_or("");
    unfinished = status == "in_progress" || status == "incomplete";
  });
  return unfinished && transcript.ends_in_answer();
}

void read_tools(const JsonNode& tools, ChatDraft& draft) {
  if (!tools.present()) return;
  tools.for_each([&](const JsonNode& tool) {
    if (tool["type"].text() != "function") tool["type"].refuse("function tools are");
    draft.add_function(tool, "parameters");
  });
}

void read_tool_choice(const JsonNode& node, serving::ToolChoice& choice) {
  if (!node.present()) return;
  if (!node.is_text()) {
    if (node["type"].text() != "function") node["type"].refuse("function is");
    choice.mode = Mode::named;
    choice.name = node["name"].text();
  } else if (node.text() == "none") {
    choice.mode = Mode::none;
  } else if (node.text() == "required") {
    choice.mode = Mode::required;
  } else if (node.text() != "auto") {
    node.refuse("none, auto, required and a function are");
  }
}

std::optional<serving::Structure> read_format(const JsonNode& format) {
  using enum serving::Structure::Kind;
  if (!format.present()) return std::nullopt;
  const JsonNode type = format["type"];
  if (type.text() == "text") return std::nullopt;
  if (type.text() == "json_object") return {{.kind = json_object, .field = format.path()}};
  if (type.text() != "json_schema") type.refuse("text, json_object and json_schema are");
  const JsonNode schema = format["schema"];
  return {{.kind = json_schema, .source = dump_json(schema.object()), .field = schema.path()}};
}

}  // namespace quire::server::responses
