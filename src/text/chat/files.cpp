#include "text/chat/files.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"

namespace quire::text {
namespace {

namespace fs = std::filesystem;

using Templates = std::map<std::string, TemplateSource>;
using Tokens = std::map<std::string, std::string>;

// A link that leads nowhere counts, so that reading it reports the broken folder.
bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

Json read_object(const fs::path& file) {
  if (!is_present(file)) return Json::object();
  Json document = read_json(file);
  if (!document.is_object()) throw Error("{} does not hold a JSON object", file.string());
  return document;
}

const std::string* string_member(const Json& object, const char* key) {
  const auto member = object.find(key);
  return member != object.end() ? member->get_ptr<const std::string*>() : nullptr;
}

Templates templates_in_files(const fs::path& folder) {
  Templates templates;
  const auto add = [&](const std::string& name, const fs::path& file) {
    templates[name] = {read_file(file), file.string()};
  };
  if (is_present(folder / "chat_template.jinja")) add("default", folder / "chat_template.jinja");
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder / "additional_chat_templates", absent)) {
    if (entry.path().extension() == ".jinja") add(entry.path().stem().string(), entry.path());
  }
  return templates;
}

Templates templates_in_config(const Json& config, const fs::path& file) {
  const auto entry = config.find("chat_template");
  if (entry == config.end() || entry->is_null()) return {};
  const std::string origin = fmt::format("chat_template in {}", file.string());
  if (entry->is_string()) return {{"default", {entry->get<std::string>(), origin}}};
  Templates templates;
  for (const auto& member : entry->items()) {
    const Json& value = member.value();
    const std::string* name = entry->is_object() ? &member.key() : string_member(value, "name");
    const std::string* text =
        entry->is_object() ? value.get_ptr<const std::string*>() : string_member(value, "template");
    if (name == nullptr || text == nullptr) {
      throw Error("{} must be a string or a list of objects with a name and a template", origin);
    }
    templates[*name] = {*text, fmt::format("the '{}' {}", *name, origin)};
  }
  return templates;
}

void set_token(Tokens& tokens, const std::string& name, const Json& token) {
  const std::string* text =
      token.is_string() ? token.get_ptr<const std::string*>() : string_member(token, "content");
  if (text != nullptr) tokens[name] = *text;
  if (token.is_null()) tokens.erase(name);
}

void add_tokens(Tokens& tokens, const Json& config) {
  for (const auto& member : config.items()) {
    if (member.key().ends_with("_token")) set_token(tokens, member.key(), member.value());
  }
  for (const char* key : {"model_specific_special_tokens", "extra_special_tokens"}) {
    const auto named = config.find(key);
    if (named == config.end() || !named->is_object()) continue;
    for (const auto& member : named->items()) set_token(tokens, member.key(), member.value());
  }
}

}  // namespace

ChatTemplateFiles ChatTemplateFiles::read(const fs::path& folder) {
  const fs::path config_file = folder / "tokenizer_config.json";
  const fs::path processor_file = folder / "chat_template.json";
  const Json config = read_object(config_file);

  ChatTemplateFiles files{templates_in_files(folder)};
  if (files.templates.empty()) files.templates = templates_in_config(config, config_file);
  if (files.templates.empty()) {
    files.templates = templates_in_config(read_object(processor_file), processor_file);
  }

  add_tokens(files.special_tokens, config);
  // Only a folder from before added_tokens_decoder keeps its special tokens in the map.
  if (!config.contains("added_tokens_decoder")) {
    add_tokens(files.special_tokens, read_object(folder / "special_tokens_map.json"));
  }
  return files;
}

}  // namespace quire::text
