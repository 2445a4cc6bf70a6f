#include "text/tokenizer/classes.h"

#include <array>
#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace quire::text::tokenizer {
namespace {

using enum TokenizerClass;

constexpr auto kNames = std::to_array<std::pair<std::string_view, TokenizerClass>>({
    {"GPT2Tokenizer", gpt2},
    {"gpt2", gpt2},
    {"opt", gpt2},
    {"Qwen2Tokenizer", qwen2},
    {"qwen2", qwen2},
    {"qwen2_moe", qwen2},
    {"qwen3", qwen2},
    {"qwen3_moe", qwen2},
    {"qwen3_next", qwen2},
    {"RobertaTokenizer", roberta},
    {"BartTokenizer", roberta},
    {"roberta", roberta},
    {"BertTokenizer", bert},
    {"DistilBertTokenizer", bert},
    {"bert", bert},
    {"XLMRobertaTokenizer", xlm_roberta},
    {"xlm-roberta", xlm_roberta},
});

struct Defaults {
  std::string_view name;
  std::string_view gpt2;
  std::string_view qwen2;
  std::string_view roberta;
  std::string_view bert;
};

constexpr std::string_view kEndOfText = "<|endoftext|>";
constexpr auto kDefaults = std::to_array<Defaults>({
    {"bos_token", kEndOfText, "", "<s>", ""},
    {"eos_token", kEndOfText, kEndOfText, "</s>", ""},
    {"unk_token", kEndOfText, kEndOfText, "<unk>", "[UNK]"},
    {"sep_token", "", "", "</s>", "[SEP]"},
    {"pad_token", "", kEndOfText, "<pad>", "[PAD]"},
    {"cls_token", "", "", "<s>", "[CLS]"},
    {"mask_token", "", "", "<mask>", "[MASK]"},
});

std::string gpt2_pipeline(Node config) {
  return fmt::format(R"({{
    "model": {{"type": "BPE"}},
    "pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": {}}},
    "decoder": {{"type": "ByteLevel"}}}})",
                     config["add_prefix_space"].boolean_or(false));
}

std::string qwen2_pipeline(Node config) {
  return fmt::format(R"({{
    "model": {{"type": "BPE"}},
    "normalizer": {{"type": "NFC"}},
    "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [
      {{"type": "Split", "pattern": {{"Regex": {}}}, "behavior": "Isolated"}},
      {{"type": "ByteLevel", "add_prefix_space": {}, "use_regex": false}}]}},
    "decoder": {{"type": "ByteLevel"}}}})",
                     dump_json(kQwen2Words), config["add_prefix_space"].boolean_or(false));
}

std::string bert_pipeline(Node config, std::string_view unknown_token) {
  const bool lowercases = config["do_lower_case"].boolean_or(true);
  return fmt::format(R"({{
    "model": {{"type": "WordPiece", "unk_token": {}, "continuing_subword_prefix": "##",
      "max_input_chars_per_word": 100}},
    "normalizer": {{"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": {},
      "strip_accents": {}, "lowercase": {}}},
    "pre_tokenizer": {{"type": "BertPreTokenizer"}},
    "decoder": {{"type": "WordPiece", "prefix": "##", "cleanup": true}}}})",
                     dump_json(unknown_token), config["tokenize_chinese_chars"].boolean_or(true),
                     config["strip_accents"].boolean_or(lowercases), lowercases);
}

std::string xlm_roberta_pipeline(Node config) {
  return fmt::format(R"({{
    "model": {{"type": "Unigram", "unk_id": 3}},
    "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [
      {{"type": "WhitespaceSplit"}},
      {{"type": "Metaspace", "replacement": "▁", "add_prefix_space": {0}}}]}},
    "decoder": {{"type": "Metaspace", "replacement": "▁", "add_prefix_space": {0}}}}})",
                     config["add_prefix_space"].boolean_or(true));
}

}  // namespace

std::optional<TokenizerClass> find_class(std::string_view name) {
  if (name.ends_with("Fast")) name.remove_suffix(4);
  for (const auto& [known, kind] : kNames) {
    if (name == known) return kind;
  }
  return std::nullopt;
}

std::string_view default_token(TokenizerClass kind, std::string_view name) {
  for (const Defaults& row : kDefaults) {
    if (row.name != name) continue;
    if (kind == gpt2) return row.gpt2;
    if (kind == qwen2) return row.qwen2;
    return kind == bert ? row.bert : row.roberta;
  }
  return {};
}

std::string pipeline_of(TokenizerClass kind, Node config, std::string_view unknown_token) {
  if (kind == bert) return bert_pipeline(config, unknown_token);
  if (kind == xlm_roberta) return xlm_roberta_pipeline(config);
  return kind == qwen2 ? qwen2_pipeline(config) : gpt2_pipeline(config);
}

}  // namespace quire::text::tokenizer
