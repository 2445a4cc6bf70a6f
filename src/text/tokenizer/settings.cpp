#include "text/tokenizer/settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "text/tokenizer/unicode.h"

namespace quire::text::tokenizer {
namespace {

// In the order in which those that the vocabulary lacks get their ids.
constexpr auto kStandardNames = std::to_array<std::string_view>(
    {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"});

constexpr auto kDefaultEos = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"gemma", "<eos>"},
    {"gpt2", "<|endoftext|>"},
    {"llama", "</s>"},
    {"qwen", "<|endoftext|>"},
    {"roberta", "</s>"},
});

Document read_tokenizer_file(const std::filesystem::path& folder) {
  std::error_code ignored;
  const std::filesystem::path file = folder / "tokenizer.json";
  if (std::filesystem::symlink_status(file, ignored).type() ==
      std::filesystem::file_type::not_found) {
    throw Error(
        "{} has no tokenizer.json, the only tokenizer format that Quire reads. To make one from "
        "tokenizer.model or vocab.json, load the folder with transformers' AutoTokenizer and call "
        "save_pretrained",
        folder.string());
  }
  return Document::read(file);
}

// The list in tokenizer_config.json supersedes two older files.
Document read_unless_superseded(const std::filesystem::path& file, const Document& config) {
  return config["added_tokens_decoder"] ? Document::parse(file.string(), "{}")
                                        : Document::read_optional(file);
}

bool has_byte_level(Node component, std::string_view list) {
  return std::ranges::any_of(steps_of(component, list),
                             [](Node step) { return step["type"].string() == "ByteLevel"; });
}

// The files of Llama 2 and its kin put a space after every special token, whatever `legacy` says.
std::string llama_pipeline(bool add_prefix_space, bool legacy) {
  const std::string_view scheme = legacy ? "always" : "first";
  return fmt::format(R"({{
    "normalizer": {{"type": "Sequence", "normalizers": []}},
    "pre_tokenizer":
      {{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "{}", "split": false}},
    "decoder": {{"type": "Sequence", "decoders": [
      {{"type": "Replace", "pattern": {{"String": "▁"}}, "content": " "}},
      {{"type": "ByteFallback"}},
      {{"type": "Fuse"}},
      {{"type": "Strip", "content": " ", "start": {}, "stop": 0}}]}}}})",
                     add_prefix_space ? scheme : "never", add_prefix_space ? 1 : 0);
}

int id_from_key(std::string_view key, Node entry) {
  int id = 0;
  const char* end = key.data() + key.size();
  const auto [stop, fault] = std::from_chars(key.data(), end, id);
  if (stop != end || fault != std::errc()) entry.fail("must have a token id as its key");
  return id;
}

bool is_token(Node node) { return node.is_string() || (node.is_object() && node["content"]); }

}  // namespace

Settings::Settings(const std::filesystem::path& folder)
    : tokenizer_(read_tokenizer_file(folder)),
      config_(Document::read_optional(folder / "tokenizer_config.json")),
      special_tokens_map_(read_unless_superseded(folder / "special_tokens_map.json", config_)),
      added_tokens_(read_unless_superseded(folder / "added_tokens.json", config_)),
      model_config_(Document::read_optional(folder / "config.json")),
      family_(find_family()),
      amendments_(Document::parse(config_.name(), find_amendments())) {
  // Plain clean_up_tokenization_spaces does nothing to a BPE model.
  const Node clean_up =
      config_["clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"];
  if (clean_up.boolean_or(false)) clean_up.fail("is not supported");
}

std::string Settings::find_family() const {
  const std::string_view name = config_["tokenizer_class"].string_or(
      model_config_["tokenizer_class"].string_or(model_config_["model_type"].string_or("")));
  return lowercase(name.substr(0, name.find("Tokenizer")));
}

std::string Settings::find_amendments() const {
  const Node add_prefix_space = config_["add_prefix_space"];
  const Node pre_tokenizer = tokenizer_["pre_tokenizer"];

  // Mistral, Phi-3 and DeepSeek also name Llama's class, and transformers keeps their files.
  const bool is_llama = family_ == "llama" && config_["tokenizer_class"] &&
                        model_config_["model_type"].string_or("llama") == "llama" &&
                        !has_byte_level(pre_tokenizer, "pretokenizers") &&
                        !has_byte_level(tokenizer_["decoder"], "decoders");
  if (is_llama) {
    return llama_pipeline(add_prefix_space.boolean_or(true), config_["legacy"].boolean_or(false));
  }
  if ((family_ == "gpt2" || family_ == "roberta") && add_prefix_space &&
      pre_tokenizer["type"].string_or("") == "ByteLevel") {
    return fmt::format(R"({{"pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": {}}}}})",
                       add_prefix_space.boolean());
  }
  return "{}";
}

Node Settings::component(std::string_view name) const {
  return amendments_[name] ? amendments_[name] : tokenizer_[name];
}

Node Settings::special_token(std::string_view name) const {
  return special_tokens_map_[name] ? special_tokens_map_[name] : config_[name];
}

AddedTokens Settings::added_tokens(const Vocabulary& vocabulary) const {
  AddedTokens added(vocabulary);
  add_listed_tokens(added);
  add_named_tokens(added);
  return added;
}

void Settings::add_listed_tokens(AddedTokens& added) const {
  bool warned = false;
  const auto add = [&](int stated_id, const AddedToken& token) {
    const std::optional<TokenId> id = added.add(token);
    if (id && raw(*id) != stated_id && !std::exchange(warned, true)) {
      log::warning("The added token \"{}\" is listed as id {} but gets id {}, as in transformers",
                   token.content, stated_id, raw(*id));
    }
  };
  for (const Node entry : tokenizer_["added_tokens"].items()) {
    add(entry["id"].integer(0, kLargestId), load_added_token(entry, /*special=*/false));
  }

  std::map<int, AddedToken> others;
  for (const auto& [key, entry] : config_["added_tokens_decoder"].members()) {
    others[id_from_key(key, entry)] = load_added_token(entry, /*special=*/false);
  }
  for (const auto& [content, id] : added_tokens_.root().members()) {
    if (added.find(content)) continue;
    others[id.integer(0, kLargestId)] = {.content = std::string(content), .normalized = true};
  }
  for (const auto& [id, token] : others) add(id, token);
}

void Settings::add_named_tokens(AddedTokens& added) const {
  // A token that is listed already keeps its other properties.
  const auto add_special = [&](Node entry) {
    AddedToken token = load_added_token(entry, /*special=*/true);
    if (const auto id = added.find(token.content)) token = *added.find(*id);
    token.special = true;
    added.add(std::move(token));
  };
  for (const std::string_view name : kStandardNames) {
    if (special_token(name)) add_special(special_token(name));
  }
  for (const auto& [name, entry] : config_.root().members()) {
    const bool is_standard = std::ranges::count(kStandardNames, name) > 0;
    if (name.ends_with("_token") && !is_standard && is_token(entry)) add_special(entry);
  }

  Node extra = special_token("extra_special_tokens");
  if (extra.is_object()) {
    for (const auto& [name, entry] : extra.members()) add_special(entry);
  }
  if (!extra.is_array() || extra.size() == 0) extra = special_token("additional_special_tokens");
  for (const Node entry : extra.items()) {
    AddedToken token = load_added_token(entry, /*special=*/true);
    if (!added.find(token.content)) added.add(std::move(token));
  }
}

std::optional<TokenId> Settings::eos(const AddedTokens& added) const {
  if (const Node named = special_token("eos_token")) {
    return added.find(load_added_token(named, /*special=*/true).content);
  }
  for (const auto& [family, content] : kDefaultEos) {
    if (family_.starts_with(family)) return added.find(content);
  }
  return std::nullopt;
}

void Settings::warn_if_overruled(const Frame& frame) const {
  const auto check = [&](std::string_view key, bool adds) {
    if (config_[key].is_boolean() && config_[key].boolean() != adds) {
      log::warning("{} sets {} to {}, but tokenizer.json decides otherwise, as in transformers 5",
                   config_.name(), key, !adds);
    }
  };
  check("add_bos_token", !frame.before.empty());
  check("add_eos_token", !frame.after.empty());
}

}  // namespace quire::text::tokenizer
