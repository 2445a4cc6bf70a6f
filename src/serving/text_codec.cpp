#include "serving/text_codec.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/utf8.h"
#include "hub/resolve.h"
#include "serving/model_text.h"
#include "text/detokenizer.h"
#include "text/parsers/format.h"

namespace quire::serving {
namespace {

std::filesystem::path tokenizer_path(const std::filesystem::path& model, const Options& options) {
  hub::ModelReference reference = options.engine.model;
  if (options.tokenizer.empty() || options.tokenizer == reference.name) return model;
  reference.name = options.tokenizer;
  reference.revision = "main";
  return hub::resolve(reference, hub::Files::text);
}

// Text with no brace cannot be a useful template, so it is a path even if the file is missing,
// unless it names one of the model's templates.
std::optional<std::string> template_source(const text::ChatTemplateFiles& files,
                                           const std::optional<std::string>& given) {
  if (!given) return std::nullopt;
  std::error_code ignored;
  const bool is_path = std::filesystem::exists(*given, ignored) ||
                       (given->find('{') == std::string::npos && !files.templates.contains(*given));
  return is_path ? read_file(*given) : *given;
}

Json parse_variables(const std::string& text) {
  try {
    Json variables = text.empty() ? Json::object() : parse_json(text);
    if (!variables.is_object()) throw Error("found {}", variables.type_name());
    return variables;
  } catch (const Error& fault) {
    throw Error("the chat template's default variables must be a JSON object: {}", fault.what());
  }
}

void log_parser(std::string_view kind, const std::string& given, const auto* format) {
  if (format == nullptr) return;
  if (given.empty()) {
    log::info("Using the {} parser {}, as the chat template implies", kind, format->names.front());
  } else {
    log::info("Using the {} parser {}", kind, given);
  }
}

}  // namespace

TextCodec::TextCodec(const std::filesystem::path& model, const Options& options)
    : default_variables_(std::make_shared<Json>(parse_variables(options.template_variables))),
      choices_{options.content_format, options.tool_parser, options.reasoning_parser},
      chat_format_(std::nullopt, choices_),
      has_given_template_(options.chat_template.has_value()) {
  if (const auto name = reserved_variable(*default_variables_)) {
    throw Error("the chat template's default variables cannot hold {}", *name);
  }
  if (options.skip_tokenizer) return;
  const std::filesystem::path path = tokenizer_path(model, options);
  tokenizer_ = std::make_unique<text::Tokenizer>(read_tokenizer(path));
  templates_ = read_chat_templates(path);
  const std::optional<std::string> given = template_source(templates_, options.chat_template);
  chat_format_ = {text::ChatTemplate::load(templates_, given), choices_};
  const auto named = templates_.templates.find(given.value_or("default"));
  chat_template_ = named != templates_.templates.end() ? named->second.text : given;
  log_parser("tool call", choices_.tool_parser, chat_format_.tools());
  log_parser("reasoning", choices_.reasoning_parser, chat_format_.reasoning());
}

const text::Tokenizer& TextCodec::tokenizer_for(const std::string& field) const {
  if (!tokenizer_) {
    throw RequestError(field, "The model runs without a tokenizer, so it takes only token ids.");
  }
  return *tokenizer_;
}

std::vector<TokenId> TextCodec::encode(std::string_view text, bool add_special_tokens,
                                       const std::string& field, size_t limit) const {
  try {
    return tokenizer_for(field).encode(text, add_special_tokens, limit);
  } catch (const text::TooManyTokens&) {
    throw;
  } catch (const Error& fault) {
    throw RequestError(field, "{}", fault.what());
  }
}

ChatFormat TextCodec::chat_format(const std::optional<std::string>& template_source) const {
  tokenizer_for("messages");
  if (!template_source) return chat_format_;
  try {
    return {text::ChatTemplate::load(templates_, template_source), choices_};
  } catch (const Error& fault) {
    throw RequestError("chat_template", "chat_template is not valid: {}", fault.what());
  }
}

std::optional<std::string_view> reserved_variable(const Json& variables) {
  for (const char* name :
       {"add_generation_prompt", "continue_final_message", "chat_template", "messages"}) {
    const auto member = variables.find(name);
    if (member != variables.end() && !member->is_null()) return name;
  }
  return std::nullopt;
}

size_t decoded_bytes(const text::Tokenizer& tokenizer, std::span<const TokenId> tokens) {
  size_t bytes = 0;
  for (const TokenId token : tokens) bytes += tokenizer.bytes(token).size();
  return bytes;
}

std::vector<int> token_offsets(const text::Tokenizer& tokenizer, std::span<const TokenId> tokens,
                               std::string_view text) {
  text::Detokenizer detokenizer(tokenizer, {}, false);
  std::vector<int> offsets;
  int characters = 0;
  for (const TokenId token : tokens) {
    offsets.push_back(characters);
    std::string piece = detokenizer.push(token);
    if (!text.starts_with(piece)) {
      if (tokenizer.is_special(token)) continue;
      if (piece.starts_with(' ')) piece.erase(0, 1);  // The tokenizer put it before the first word.
    }
    const std::string_view covered = text.substr(0, piece.size());
    characters += static_cast<int>(utf8::length(covered));
    text.remove_prefix(covered.size());
  }
  return offsets;
}

}  // namespace quire::serving
