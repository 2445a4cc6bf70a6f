#include "text/chat_template.h"

#include "base/log.h"
#include "text/chat/content.h"
#include "text/chat/harmony.h"
#include "text/chat/variables.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"
#include "text/jinja/strings.h"

namespace quire::text {
namespace {

// The space shows whether the template trims the end of a message.
constexpr std::string_view kContinuationTag = "CONTINUE_FINAL_MESSAGE_TAG ";

constexpr jinja::Limits kSampleLimits{.steps = 1'000'000};

struct Compiled {
  explicit Compiled(const TemplateSource& source)
      : text(source.text), syntax(jinja::parse(source.text, source.origin)) {}

  std::string text;
  std::unique_ptr<const jinja::Syntax> syntax;
};

// Ends the prompt where the final message ends, before whatever the template closes it with.
std::string cut_at_tag(std::string prompt, std::string_view final_text) {
  using jinja::Side;
  const size_t at = jinja::find_last(prompt, jinja::strip(kContinuationTag, Side::right));
  if (at == std::string::npos ||
      jinja::find(prompt, jinja::strip(final_text, Side::both)) == std::string::npos) {
    throw Error(
        "continue_final_message is set, but the chat template drops or changes the final message");
  }
  const bool trims = prompt.compare(at, kContinuationTag.size(), kContinuationTag) != 0;
  prompt.resize(at);
  if (trims) prompt.resize(jinja::strip(prompt, Side::right).size());
  return prompt;
}

}  // namespace

struct ChatTemplate::Parts {
  const Compiled& choose(bool has_tools) const {
    if (has_tools && tool_use) return *tool_use;
    if (standard) return *standard;
    throw Error("the model has named chat templates, and none is named 'default'");
  }

  std::string render(const Json& given, Options options, jinja::Limits limits) const {
    if (options.add_generation_prompt && options.continue_final_message) {
      throw Error("add_generation_prompt and continue_final_message cannot both be set");
    }
    TemplateVariables variables(given, special_tokens, options.add_generation_prompt);
    const jinja::Syntax& syntax = *choose(variables.has_tools()).syntax;
    if (!options.continue_final_message) return jinja::render(syntax, variables.dict(), limits);
    const std::string final_text = variables.tag_final_message(kContinuationTag);
    return cut_at_tag(jinja::render(syntax, variables.dict(), limits), final_text);
  }

  std::optional<Compiled> standard;
  std::optional<Compiled> tool_use;
  std::map<std::string, std::string> special_tokens;
  bool takes_content_parts = false;
};

std::optional<ChatTemplate> ChatTemplate::load(const std::filesystem::path& folder,
                                               const std::optional<std::string>& source) {
  return load(ChatTemplateFiles::read(folder), source);
}

std::optional<ChatTemplate> ChatTemplate::load(ChatTemplateFiles files,
                                               const std::optional<std::string>& source) {
  auto [templates, special_tokens] = std::move(files);
  if (source) {
    const auto named = templates.find(*source);
    const TemplateSource chosen =
        named != templates.end() ? named->second : TemplateSource{*source, "the chat template"};
    templates = {{"default", chosen}};
  } else if (templates.contains("default") && is_gpt_oss_template(templates["default"].text)) {
    log::info("Writing chats in the Harmony format, in place of the model's chat template");
    templates = {{"default", harmony_template()}};
  }
  if (templates.empty()) return std::nullopt;

  const auto parts = std::make_shared<Parts>();
  if (templates.contains("default")) parts->standard.emplace(templates["default"]);
  if (templates.contains("tool_use")) parts->tool_use.emplace(templates["tool_use"]);
  parts->special_tokens = std::move(special_tokens);
  ChatTemplate result;
  result.parts_ = parts;
  parts->takes_content_parts =
      prefers_content_parts([&](const Json& variables) { return result.render_sample(variables); });
  return result;
}

std::string ChatTemplate::render(const Json& variables, Options options) const {
  return parts_->render(variables, options, {});
}

std::string ChatTemplate::render_sample(const Json& variables) const {
  return parts_->render(variables, {.add_generation_prompt = false}, kSampleLimits);
}

std::string ChatTemplate::source() const {
  return (parts_->standard ? parts_->standard->text : "") +
         (parts_->tool_use ? parts_->tool_use->text : "");
}

bool ChatTemplate::takes_content_parts() const { return parts_->takes_content_parts; }

bool ChatTemplate::mentions_role(std::string_view role) const {
  const std::string text = source();
  return text.find(fmt::format("'{}'", role)) != std::string::npos ||
         text.find(fmt::format("\"{}\"", role)) != std::string::npos;
}

}  // namespace quire::text
