#include "server/anthropic/prompt.h"

#include <utility>

#include "server/errors.h"
#include "server/field_sets.h"

namespace quire::server::anthropic {
namespace {

using Mode = serving::ToolChoice::Mode;

constexpr const char* kString = R"({"type":"string"})";

constexpr const char* kTextSchema =
    R"({"anyOf":[{"type":"string"},{"type":"array","items":{"type":"object",)"
    R"("properties":{"type":{"const":"text"},"text":{"type":"string"}},)"
    R"("required":["type","text"]}}]})";

constexpr const char* kToolSchema =
    R"({"type":"object","properties":{"type":{"const":"custom"},"name":{"type":"string"},)"
    R"("description":{"type":"string"},"input_schema":{"type":"object"},)"
    R"("strict":{"type":"boolean"}},"required":["name"]})";

std::string message_schema(std::string_view role, const std::vector<std::string>& blocks) {
  return object_schema(
      {{"role", fmt::format(R"({{"const":"{}"}})", role)},
       {"content",
        kind::either_schema({kString, kind::list_schema(kind::either_schema(blocks))})}});
}

std::string messages_schema() {
  const std::string text = object_schema({{"type", R"({"const":"text"})"}, {"text", kString}});
  const std::string image =
      object_schema({{"type", R"({"const":"image"})"}, {"source", R"({"type":"object"})"}});
  const std::string result =
      object_schema({{"type", R"({"const":"tool_result"})"}, {"tool_use_id", kString}});
  const std::string thinking =
      object_schema({{"type", R"({"const":"thinking"})"}, {"thinking", kString}});
  const std::string use = object_schema({{"type", R"({"const":"tool_use"})"},
                                         {"id", kString},
                                         {"name", kString},
                                         {"input", R"({"type":"object"})"}});
  return fmt::format(R"({{"type":"array","minItems":1,"items":{}}})",
                     kind::either_schema({message_schema("user", {text, image, result}),
                                          message_schema("assistant", {text, thinking, use}),
                                          message_schema("system", {text})}));
}

Kind<const Json*> messages_kind() {
  static const std::string schema = messages_schema();
  return kind::unread("a list of messages", schema);
}

// A string, or a list of text blocks.
std::vector<std::string> texts_of(const JsonNode& content) {
  if (!content.is_list()) return {content.text_or("")};
  std::vector<std::string> texts;
  content.for_each([&](const JsonNode& block) {
    if (block["type"].text() != "text") block["type"].refuse("text is");
    texts.push_back(block["text"].text());
  });
  return texts;
}

Transcript::Part image_of(const JsonNode& block) {
  const JsonNode source = block["source"];
  const JsonNode type = source["type"];
  if (type.text() == "url") return {source["url"].text(), block.path()};
  if (type.text() != "base64") type.refuse("base64 and url are");
  return {"data:;base64," + source["data"].text(), block.path()};  // The bytes tell the format.
}

// A string, or a list of text and image blocks.
std::vector<Transcript::Part> parts_of(const JsonNode& content) {
  if (!content.is_list()) return {{content.text_or("")}};
  std::vector<Transcript::Part> parts;
  content.for_each([&](const JsonNode& block) {
    const JsonNode type = block["type"];
    if (type.text() != "text" && type.text() != "image") type.refuse("text and image are");
    parts.push_back(type.text() == "image" ? image_of(block)
                                           : Transcript::Part{block["text"].text()});
  });
  return parts;
}

// Claude Code opens with a line for Anthropic's accounts. It differs in each request, so it would
// defeat the prefix cache.
bool is_billing_line(std::string_view text) {
  return text.starts_with("x-anthropic-billing-header:") && text.find('\n') == std::string::npos;
}

void add_system(Transcript& transcript, const JsonNode& content) {
  for (std::string& text : texts_of(content)) {
    if (!text.empty() && !is_billing_line(text)) transcript.add_text("system", std::move(text));
  }
}

void add_user_block(Transcript& transcript, const JsonNode& block) {
  const JsonNode type = block["type"];
  if (type.text() == "text") {
    // After a tool's result, an empty text must not open a turn.
    const JsonNode text = block["text"];
    if (!text.text().empty()) transcript.add_text("user", text.text());
  } else if (type.text() == "image") {
    transcript.add("user", image_of(block));
  } else if (type.text() == "tool_result") {
    transcript.add_result(block["tool_use_id"].text(), parts_of(block["content"]));
  } else {
    type.refuse("text, image and tool_result blocks from the user are");
  }
}

void add_assistant_block(Transcript& transcript, const JsonNode& block) {
  const JsonNode type = block["type"];
  if (type.text() == "text") {
    transcript.add_text("assistant", block["text"].text());
  } else if (type.text() == "thinking") {
    transcript.add_reasoning(block["thinking"].text());
  } else if (type.text() == "tool_use") {
    const JsonNode input = block["input"];
    transcript.add_call(block["id"].text(), block["name"].text(),
                        input.present() ? dump_json(input.object()) : "{}");
  } else if (type.text() != "redacted_thinking") {  // Only the model that wrote it can read it.
    type.refuse("text, thinking and tool_use blocks from the assistant are");
  }
}

void add_message(Transcript& transcript, const JsonNode& message) {
  const JsonNode role = message["role"];
  const JsonNode content = message["content"];
  if (role.text() == "system") return add_system(transcript, content);
  if (role.text() != "user" && role.text() != "assistant") {
    role.refuse("user, assistant and system are");
  }
  const bool from_user = role.text() == "user";
  if (content.is_list()) {
    const auto add = from_user ? add_user_block : add_assistant_block;
    content.for_each([&](const JsonNode& block) { add(transcript, block); });
  } else if (from_user || !content.text().empty()) {
    transcript.add_text(role.text(), content.text());
  }
}

Mode mode_of(const std::string& type) {
  if (type == "auto") return Mode::automatic;
  if (type == "any") return Mode::required;
  return type == "tool" ? Mode::named : Mode::none;
}

}  // namespace

Fields Prompt::fields() {
  return {
      required(field("messages", messages_, messages_kind(),
                     "The conversation. The model goes on with a last message that is its own.")),
      field("system", system_, kind::unread("a string or a list of text blocks", kTextSchema),
            "The leading system message."),
      field("tools", tools_, kind::unread("a list of tools", kind::list_schema(kToolSchema)),
            "Each has a `name`, and may have `description`, `input_schema` and `strict`."),
      tool_choice_field(),
      thinking_field(),
      draft_.template_variables_field(),
      unbuilt("container"),
      unbuilt("mcp_servers", {"[]"}),
  };
}

Field Prompt::tool_choice_field() {
  serving::ToolChoice& choice = draft_.settings.tool_choice;
  return group(
      "tool_choice",
      {required(field("type", choice.mode,
                      kind::as(kind::one_of({"auto", "any", "tool", "none"}), mode_of), "")),
       field("name", choice.name, kind::text(), ""),
       field("disable_parallel_tool_use", choice.parallel,
             kind::as(kind::boolean(), std::logical_not()), "")
           .defaults_to("false")},
      "`type` is \"auto\", \"any\", \"none\", or \"tool\" with a `name`. "
      "`disable_parallel_tool_use` allows one call at most.");
}

Field Prompt::thinking_field() {
  return group(
      "thinking",
      {required(field("type", draft_.thinking,
                      kind::as(kind::one_of({"enabled", "adaptive", "disabled"}),
                               [](const std::string& type) { return type != "disabled"; }),
                      "")),
       field("budget_tokens", draft_.settings.reasoning_budget, kind::integer(0), ""),
       field("display", draft_.settings.include_reasoning,
             kind::as(kind::one_of({"summarized", "omitted"}),
                      [](const std::string& display) { return display != "omitted"; }),
             "")
           .defaults_to("\"summarized\"")},
      "`type` is \"enabled\", \"adaptive\" or \"disabled\", and sets the template's "
      "`enable_thinking`. Thinking is ended after `budget_tokens`. `display` \"omitted\" leaves "
      "it out of the reply.");
}

ChatDraft Prompt::finish() {
  Transcript& transcript = draft_.transcript;
  add_system(transcript, {system_, "system"});
  bool any = false;
  JsonNode(messages_, "messages").for_each([&](const JsonNode& message) {
    add_message(transcript, message);
    any = true;
  });
  if (!any) throw RequestError("messages", "messages cannot be empty.");
  draft_.continues = transcript.ends_in_answer();

  if (tools_ != nullptr) {
    JsonNode(tools_, "tools").for_each([&](const JsonNode& tool) {
      if (tool["type"].text_or("custom") != "custom") tool["type"].refuse("custom tools are");
      draft_.add_function(tool, "input_schema");
    });
  }
  const serving::ToolChoice& choice = draft_.settings.tool_choice;
  if (choice.mode == Mode::named && choice.name.empty()) {
    throw ShapeError("tool_choice.name", "tool_choice.name is required.");
  }
  return std::move(draft_);
}

}  // namespace quire::server::anthropic
