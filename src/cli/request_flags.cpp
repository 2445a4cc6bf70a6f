#include "cli/request_flags.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "cli/flags/values.h"
#include "hub/settings.h"

namespace quire::cli {
namespace {

Value generation_source(serving::GenerationOptions& target) {
  return word("auto|vllm|FOLDER", "auto", [&target](const std::string& given) {
    target.use_config = given != "vllm";
    if (given != "auto" && given != "vllm") target.folder = hub::expand_home(given);
  });
}

void set_structure_option(serving::Options& serving, const std::string& key, const Json& value) {
  const auto toggle = [&] {
    if (!value.is_boolean()) throw Error("has {}, which must be true or false", key);
    return value.get<bool>();
  };
  if (key == "disable_any_whitespace") {
    serving.structure.compact = toggle();
  } else if (key == "disable_additional_properties") {
    serving.structure.closed_objects = toggle();
  } else if (key == "enable_in_reasoning") {
    serving.structure.in_reasoning = toggle();
  } else if (key == "reasoning_parser" && value.is_string()) {
    serving.reasoning_parser = value.get<std::string>();
  } else if (key != "backend" && key != "disable_fallback") {
    throw Error("has {}, which is not supported", key);
  }
}

Value structure_settings(serving::Options& serving) {
  auto text = std::make_shared<std::string>();
  Value value = json_object(*text);
  value.store = [&serving, text, read = value.store](const Words& words) {
    read(words);
    const Json settings = parse_json(text->empty() ? "{}" : *text);
    for (const auto& [key, setting] : settings.items()) set_structure_option(serving, key, setting);
  };
  return value;
}

}  // namespace

FlagGroup request_flags(serving::Options& serving, server::Options& server) {
  using enum serving::ContentFormat;
  using enum Sampling::Scores;
  return {
      "Requests",
      {
          {"--chat-template", any_text(serving.chat_template, "FILE|NAME|JINJA"),
           "Takes the place of the model's chat template, or picks one of its named templates."},
          {"--chat-template-content-format",
           choice(serving.content_format,
                  {{"auto", automatic}, {"string", string}, {"openai", parts}}),
           "Whether the template gets a message's content as a string or as a list of parts."},
          {"--default-chat-template-kwargs", json_object(serving.template_variables),
           "Variables for the template. A request's own win."},
          {"--trust-request-chat-template", toggle(server.trust_request_templates),
           "Let a request bring its own chat template."},
          {"--tool-call-parser", any_text(serving.tool_parser, "NAME"),
           "The format of the model's tool calls. The default is the one that its chat template "
           "implies."},
          {"--enable-auto-tool-choice", ignored(Shape::toggle)},
          {"--reasoning-parser", any_text(serving.reasoning_parser, "NAME"),
           "The format of the model's reasoning. The default is the one that its chat template "
           "implies."},
          {"--structured-outputs-config", structure_settings(serving),
           "Takes disable_any_whitespace, disable_additional_properties, enable_in_reasoning and "
           "reasoning_parser. Every backend means XGrammar."},
          {"", toggle(server.store_responses),
           "If 1, the Responses API keeps its results for later requests.",
           "VLLM_ENABLE_RESPONSES_API_STORE"},
          {"--generation-config", generation_source(serving.generation),
           "Where sampling defaults come from: the model's generation_config.json, no file, or "
           "that in FOLDER, whose max_new_tokens is then a hard cap."},
          {"--override-generation-config", json_object(serving.generation.overrides),
           "Members that replace those of generation_config.json: temperature, top_p, top_k, "
           "min_p, repetition_penalty, presence_penalty, frequency_penalty, eos_token_id, and "
           "max_new_tokens, which is a hard cap on every request. Others are refused."},
          {"--response-role", any_text(server.response_role, "ROLE"), "The role of a chat reply."},
          {"--exclude-tools-when-tool-choice-none", toggle(server.hide_unused_tools),
           "Keep tools out of the prompt if tool_choice is none."},
          {"--return-tokens-as-token-ids", toggle(server.label_tokens_by_id),
           "In logprobs, write a token as token_id:N, unless the request says otherwise."},
          {"--max-logprobs", integer(serving.max_logprobs, -1),
           "The most alternatives that a request may ask for. -1 sets no limit."},
          {"--logprobs-mode",
           choice(serving.scores, {{"raw_logprobs", raw_logprobs},
                                   {"raw_logits", raw_logits},
                                   {"processed_logprobs", processed_logprobs},
                                   {"processed_logits", processed_logits}}),
           "What is reported for a drawn token. Processed scores follow biases, penalties, "
           "temperature and filters."},
          {"--enable-prompt-tokens-details", toggle(server.prompt_tokens_details),
           "Report cached tokens in the usage."},
          {"--enable-force-include-usage", toggle(server.force_include_usage),
           "Put the usage on every chunk of a stream."},
      }};
}

}  // namespace quire::cli
