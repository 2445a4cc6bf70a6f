#include "text/tokenizer/settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <utility>

#include <nlohmann/json.hpp>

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

std::string_view content_of(Node token) {
  return (token.is_string() ? token : token["content"]).string();
}

bool is_token(Node node) { return node.is_string() || (node.is_object() && node["content"]); }

}  // namespace

Settings::Settings(const std::filesystem::path& folder)
    : tokenizer_(Document::read_optional(folder / "tokenizer.json")),
      config_(Document::read_optional(folder / "tokenizer_config.json")),
      special_tokens_map_(read_unless_superseded(folder / "special_tokens_map.json", config_)),
      added_tokens_(read_unless_superseded(folder / "added_tokens.json", config_)),
      model_config_(Document::read_optional(folder / "config.json")),
      family_(lowercase(class_name().substr(0, class_name().find("Tokenizer")))),
      builder_(find_builder(folder)),
      amendments_(Document::parse(config_.name(), find_amendments())) {
  if (!is_present(folder / "tokenizer.json")) {
    using enum VocabularyFiles::Format;
    older_files_.emplace(folder,
                         builder_ == TokenizerClass::bert ? vocab_txt : vocab_json_and_merges);
  }
  // Plain clean_up_tokenization_spaces does nothing to a BPE model.
  const Node clean_up =
      config_["clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"];
  if (clean_up.boolean_or(false)) clean_up.fail("is not supported");
}

Settings::Settings(const std::string& name, Json tokenizer, Json config)
    : tokenizer_(name, std::move(tokenizer)),
      config_(name, std::move(config)),
      special_tokens_map_(name, Json::object()),
      added_tokens_(name, Json::object()),
      model_config_(name, Json::object()),
      amendments_(name, Json::object()) {}

std::string_view Settings::class_name() const {
  return config_["tokenizer_class"].string_or(
      model_config_["tokenizer_class"].string_or(model_config_["model_type"].string_or("")));
}

std::optional<TokenizerClass> Settings::find_builder(const std::filesystem::path& folder) const {
  using enum TokenizerClass;
  std::optional<TokenizerClass> kind = find_class(class_name());
  if (is_present(folder / "tokenizer.json")) {
    const std::string_view type = type_of_model(tokenizer_["model"]);
    const bool rebuilds =
        (kind == bert && type == "WordPiece") || (kind == xlm_roberta && type == "Unigram");
    return rebuilds ? kind : std::nullopt;
  }

  // transformers trusts no class that a model of this type names.
  if (model_config_["model_type"].string_or("") == "qwen2") kind = qwen2;
  if (!kind || kind == xlm_roberta) {
    const std::string cause =
        class_name().empty()
            ? "names no tokenizer_class or model_type"
            : fmt::format("a tokenizer of the kind \"{}\" cannot be read from other files",
                          class_name());
    throw Error(
        "{} has no tokenizer.json, and {}. To make one, load the folder with transformers' "
        "AutoTokenizer and call save_pretrained",
        folder.string(), cause);
  }
  const auto require = [&](std::string_view name) {
    if (is_present(folder / name)) return;
    throw Error("{} has no tokenizer.json, and no {} to take its place", folder.string(), name);
  };
  require(kind == bert ? "vocab.txt" : "vocab.json");
  if (kind != bert) require("merges.txt");
  return kind;
}

std::string Settings::find_amendments() const {
  if (builder_) return pipeline_of(*builder_, config_.root(), spelling_of("unk_token"));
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

ModelSource Settings::model() const {
  if (older_files_) return older_files_->model(amendments_["model"]);
  const Node in_file = tokenizer_["model"];
  return {component("model"), in_file["vocab"], in_file["merges"], builder_.has_value()};
}

Node Settings::normalizer() const {
  if (builder_ != TokenizerClass::xlm_roberta) return component("normalizer");
  // This class keeps SentencePiece's rules, and drops any other step.
  for (const Node step : steps_of(tokenizer_["normalizer"], "normalizers")) {
    if (step["type"].string() == "Precompiled") return step;
  }
  return amendments_["normalizer"];
}

Node Settings::component(std::string_view name) const {
  return amendments_[name] ? amendments_[name] : tokenizer_[name];
}

Node Settings::special_token(std::string_view name) const {
  return special_tokens_map_[name] ? special_tokens_map_[name] : config_[name];
}

// Empty if there is no such token.
std::string_view Settings::spelling_of(std::string_view name) const {
  if (const Node token = special_token(name)) return content_of(token);
  const bool is_null = special_tokens_map_.root().has(name) || config_.root().has(name);
  return builder_ && !is_null ? default_token(*builder_, name) : "";
}

TokenId Settings::require_token(std::string_view name, const AddedTokens& added) const {
  if (const auto token = added.find(spelling_of(name))) return *token;
  throw Error("{}: {} must name a token", config_.name(), name);
}

bool Settings::is_declared_special(std::string_view content) const {
  const auto is_it = [&](Node token) { return token && content_of(token) == content; };
  Node extra = special_token("extra_special_tokens");
  if (!extra.is_array() || extra.size() == 0) extra = config_["additional_special_tokens"];
  return std::ranges::any_of(extra.items(), is_it) ||
         std::ranges::any_of(kStandardNames,
                             [&](std::string_view name) { return is_it(special_token(name)); });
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
    const bool special = is_declared_special(content);
    others[id.integer(0, kLargestId)] = {
        .content = std::string(content), .special = special, .normalized = !special};
  }
  for (const auto& [id, token] : others) add(id, token);
}

void Settings::add_named_tokens(AddedTokens& added) const {
  // A token that is listed already keeps its other properties, except in Qwen2's class.
  const bool resets = builder_ == TokenizerClass::qwen2;
  const auto add_token = [&](AddedToken token) {
    if (resets) {
      token = {.content = token.content};
    } else if (const auto id = added.find(token.content)) {
      token = *added.find(*id);
    }
    token.special = true;
    added.add(std::move(token));
  };
  const auto add_special = [&](Node entry) {
    add_token(load_added_token(entry, /*special=*/true));
  };
  for (const std::string_view name : kStandardNames) {
    if (special_token(name)) {
      add_special(special_token(name));
    } else {
      add_token({.content = std::string(spelling_of(name))});
    }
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
    if (resets) {
      add_token(std::move(token));
    } else if (!added.find(token.content)) {
      added.add(std::move(token));
    }
  }
}

std::optional<TokenId> Settings::eos(const AddedTokens& added) const {
  if (builder_ || special_token("eos_token")) return added.find(spelling_of("eos_token"));
  for (const auto& [family, content] : kDefaultEos) {
    if (family_.starts_with(family)) return added.find(content);
  }
  return std::nullopt;
}

PostProcessor Settings::post_processor(const AddedTokens& added, int vocabulary_size) const {
  using enum TokenizerClass;
  if (!builder_) {
    PostProcessor processor = load_post_processor(tokenizer_["post_processor"], vocabulary_size);
    warn_if_overruled(processor.single);
    return processor;
  }
  const auto token = [&](std::string_view name) { return require_token(name, added); };
  if (builder_ == bert) return bert_processor(token("cls_token"), token("sep_token"));
  if (builder_ == roberta) return roberta_processor(token("cls_token"), token("sep_token"));
  if (builder_ == xlm_roberta) return roberta_processor(token("bos_token"), token("eos_token"));

  const auto if_asked = [&](std::string_view key, std::string_view name) {
    const bool adds = config_[key].boolean_or(false) && !spelling_of(name).empty();
    return adds ? std::vector{token(name)} : std::vector<TokenId>();
  };
  return frame_each(
      {if_asked("add_bos_token", "bos_token"), if_asked("add_eos_token", "eos_token")});
}

bool Settings::truncates_left() const {
  const Node side = config_["truncation_side"];
  if (!side) return tokenizer_["truncation"]["direction"].string_or("") == "Left";
  if (side.string() != "left" && side.string() != "right") side.unsupported();
  return side.string() == "left";
}

bool Settings::cleans_up_spaces() const {
  return type_of_model(model().options) != "BPE" &&
         config_["clean_up_tokenization_spaces"].boolean_or(false);
}

// transformers 4 obeyed add_bos_token and add_eos_token, so a user may expect otherwise.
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
