#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include <nlohmann/json.hpp>

#include "text/gguf/pipelines.h"
#include "text/tokenizer/classes.h"

namespace quire::text::gguf {
namespace {

constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4oWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDigit = R"(\p{N})";

// The file only names its way of cutting text into words.
struct Kind {
  std::string_view names;                  // Each between spaces.
  std::array<std::string_view, 5> splits;  // Each cuts the pieces that the one before left.
  bool gpt2_words = false;                 // GPT-2's pattern follows them.
  bool whole_words = false;                // A word that is a token needs no merges.
  bool adds_bos = false;
  bool composes = false;
};

constexpr auto kKinds = std::to_array<Kind>({
    {.names = " gpt-2 phi-2 ", .gpt2_words = true},
    {.names = " smollm starcoder refact codeshell ", .splits = {kDigit}, .gpt2_words = true},
    {.names = " llama-bpe llama3 llama-v3 ",
     .splits = {kLlama3Words},
     .whole_words = true,
     .adds_bos = true},
    {.names = " dbrx smaug-bpe ", .splits = {kLlama3Words}},
    {.names = " qwen2 deepseek-r1-qwen ", .splits = {tokenizer::kQwen2Words}, .composes = true},
    {.names = " tekken pixtral ", .splits = {kTekkenWords}, .whole_words = true, .adds_bos = true},
    {.names = " gpt-4o ", .splits = {kGpt4oWords}},
    {.names = " deepseek-coder ",
     .splits = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)",
                R"([\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+)", kDigit}},
});

}  // namespace

Pipeline byte_level_pipeline(const tokenizer::Document& metadata) {
  const tokenizer::Node name = metadata["tokenizer.ggml.pre"];
  if (!name) name.fail("is missing; name a tokenizer with --tokenizer");
  const std::string spaced = " " + std::string(name.string()) + " ";
  const auto* kind = std::ranges::find_if(
      kKinds, [&](const Kind& one) { return one.names.find(spaced) != std::string_view::npos; });
  if (kind == kKinds.end()) refuse(name);

  Json steps = Json::array();
  for (const std::string_view pattern : kind->splits) {
    if (pattern.empty()) continue;
    steps.push_back(
        {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}});
  }
  // tokenizer.ggml.add_space_prefix is a setting that these tokenizers never obeyed.
  steps.push_back(
      {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", kind->gpt2_words}});

  Pipeline pipeline{.adds_bos = kind->adds_bos};
  if (metadata["tokenizer.ggml.normalizer.nfc"].boolean_or(kind->composes))
    pipeline.normalizers.push_back({{"type", "NFC"}});
  pipeline.pre_tokenizer = {{"type", "Sequence"}, {"pretokenizers", std::move(steps)}};
  pipeline.decoder = {{"type", "ByteLevel"}};
  pipeline.ignores_merges = kind->whole_words;
  const tokenizer::Node merges = metadata["tokenizer.ggml.merges"];
  pipeline.merges.reserve(merges.size());
  for (const tokenizer::Node merge : merges.items()) pipeline.merges.emplace_back(merge.string());
  return pipeline;
}

}  // namespace quire::text::gguf
