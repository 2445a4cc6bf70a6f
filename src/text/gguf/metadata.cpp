#include "text/gguf/metadata.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "text/gguf/pipelines.h"
#include "text/tokenizer/settings.h"

namespace quire::text::gguf {
namespace {

using tokenizer::Document;
using tokenizer::Node;

void refuse_unknown_keys(const Document& metadata) {
  constexpr std::string_view kPrefix = "tokenizer.ggml.";
  constexpr auto kKnown = std::to_array<std::string_view>(
      {"model", "pre", "tokens", "token_type", "scores", "merges", "add_bos_token", "add_eos_token",
       "add_space_prefix", "normalizer.nfc", "clean_spaces"});
  for (const auto& [key, value] : metadata.root().members()) {
    if (!key.starts_with(kPrefix) || key.ends_with("_token_id")) continue;
    const std::string_view name = key.substr(kPrefix.size());
    if (std::ranges::count(kKnown, name) > 0) continue;
    if (name == "metaspace.prepend_scheme" &&
        (value.string() == "never" || metadata["tokenizer.ggml.model"].string() == "llama"))
      continue;
    if (!value.is_boolean() || value.boolean()) refuse(value);
  }
}

// Unused tokens only fill the vocabulary up to the size of the embeddings.
Json list_vocabulary(const TokenList& tokens) {
  Json::object_t ids;
  ids.reserve(tokens.size());
  for (int id = 0; id < tokens.size(); ++id) {
    if (tokens.types[id] != TokenType::unused && !tokens.spellings[id].empty())
      ids.emplace_back(std::string(tokens.spellings[id]), id);
  }
  return ids;
}

Json list_added_tokens(const Document& metadata, const TokenList& tokens) {
  // Phi-3's markers swallow the white space after them, and no key says so.
  const bool strips =
      metadata["general.architecture"].string_or("") == "phi3" && tokens.is_sentencepiece();
  Json added = Json::array();
  for (int id = 0; id < tokens.size(); ++id) {
    const TokenType type = tokens.types[id];
    const std::string_view spelling = tokens.spellings[id];
    const bool special = type == TokenType::control || type == TokenType::unknown;
    if (!special && type != TokenType::user_defined) continue;
    added.push_back({{"id", id},
                     {"content", spelling},
                     {"special", special},
                     {"normalized", false},
                     {"rstrip", strips && spelling != "<unk>" && spelling != "<s>" &&
                                    spelling != "<|endoftext|>"}});
  }
  return added;
}

Json post_processor(const Document& metadata, const TokenList& tokens, bool adds_bos) {
  Json single = Json::array();
  Json pair = Json::array();
  Json special = Json::object();
  const auto add = [&](const char* kind, const char* name, int type) {
    const Json item = {{kind, {{"id", name}, {"type_id", type}}}};
    if (type == 0) single.push_back(item);
    pair.push_back(item);
  };
  const auto add_if_asked = [&](const char* role, bool usual, int type) {
    const std::string key = fmt::format("tokenizer.ggml.add_{}_token", role);
    if (!metadata[key].boolean_or(usual)) return;
    const std::optional<int> id = tokens.find(role);
    if (!id) metadata.root().fail(fmt::format("adds a {0} token, and has no {0}_token_id", role));
    special[role]["ids"] = Json::array({*id});
    add("SpecialToken", role, type);
  };
  for (const int type : {0, 1}) {
    add_if_asked("bos", adds_bos, type);
    add("Sequence", type == 0 ? "A" : "B", type);
    add_if_asked("eos", false, type);
  }
  return {{"type", "TemplateProcessing"},
          {"single", std::move(single)},
          {"pair", std::move(pair)},
          {"special_tokens", std::move(special)}};
}

Json bpe_model(const TokenList& tokens, Pipeline& pipeline) {
  Json::object_t model;
  model.reserve(8);  // Growing would copy the vocabulary.
  model["type"] = "BPE";
  model["ignore_merges"] = pipeline.ignores_merges;
  if (tokens.is_sentencepiece()) {
    model["byte_fallback"] = true;
    model["fuse_unk"] = true;
    if (const auto unknown = tokens.find("unknown"))
      model["unk_token"] = tokens.spellings[*unknown];
  }
  model["vocab"] = list_vocabulary(tokens);
  model["merges"] = std::move(pipeline.merges);
  return model;
}

}  // namespace

void refuse(Node value) {
  const std::string shown = value.is_string() ? fmt::format("\"{:.100}\"", value.string()) : "set";
  value.fail(
      fmt::format("is {}, which is not supported; name a tokenizer with --tokenizer", shown));
}

Tokenizer read_tokenizer(const std::string& file, Json keys) {
  const Document metadata(file, std::move(keys));
  const TokenList tokens(metadata);
  const Node kind = metadata["tokenizer.ggml.model"];
  if (!tokens.is_sentencepiece() && kind.string() != "gpt2") refuse(kind);
  refuse_unknown_keys(metadata);
  Pipeline pipeline = tokens.is_sentencepiece() ? sentencepiece_pipeline(metadata, tokens)
                                                : byte_level_pipeline(metadata);
  Json description = {
      {"added_tokens", list_added_tokens(metadata, tokens)},
      {"normalizer", {{"type", "Sequence"}, {"normalizers", std::move(pipeline.normalizers)}}},
      {"pre_tokenizer", std::move(pipeline.pre_tokenizer)},
      {"decoder", std::move(pipeline.decoder)},
      {"post_processor", post_processor(metadata, tokens, pipeline.adds_bos)},
      {"model", nullptr}};
  description["model"] = bpe_model(tokens, pipeline);
  Json config = Json::object();
  if (const auto eos = tokens.find("eos")) config["eos_token"] = tokens.spellings[*eos];
  return Tokenizer(tokenizer::Settings(file, std::move(description), std::move(config)));
}

ChatTemplateFiles read_chat_templates(const std::string& file, Json keys) {
  constexpr std::string_view kDefault = "tokenizer.chat_template";
  constexpr std::string_view kNamed = "tokenizer.chat_template.";
  const Document metadata(file, std::move(keys));
  ChatTemplateFiles files;
  for (const auto& [key, value] : metadata.root().members()) {
    if (key != kDefault && !key.starts_with(kNamed)) continue;
    const std::string name(key == kDefault ? "default" : key.substr(kNamed.size()));
    files.templates[name] = {std::string(value.string()), fmt::format("{} in {}", key, file)};
  }
  const TokenList tokens(metadata);
  // "seperator" is how GGUF spells it.
  for (const auto& [role, name] : {std::pair{"bos", "bos_token"},
                                   {"eos", "eos_token"},
                                   {"unknown", "unk_token"},
                                   {"seperator", "sep_token"},
                                   {"padding", "pad_token"},
                                   {"mask", "mask_token"}}) {
    if (const auto id = tokens.find(role)) files.special_tokens[name] = tokens.spellings[*id];
  }
  return files;
}

}  // namespace quire::text::gguf
