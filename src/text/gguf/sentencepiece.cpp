#include <algorithm>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/utf8.h"
#include "text/gguf/pipelines.h"
#include "text/tokenizer/vocabulary.h"

namespace quire::text::gguf {
namespace {

struct Merge {
  double score;
  std::string_view left;
  std::string_view right;
  int id;
};

// SentencePiece joins any two neighbours that spell a token, the best score first.
Json::array_t find_merges(const tokenizer::Document& metadata, const TokenList& tokens) {
  const tokenizer::Node scores = metadata["tokenizer.ggml.scores"];
  const tokenizer::Vocabulary vocabulary(tokens.spellings);
  std::vector<Merge> merges;
  for (int id = 0; id < tokens.size(); ++id) {
    if (tokens.types[id] != TokenType::normal) continue;
    const std::string_view whole = tokens.spellings[id];
    const auto is_token = [&](std::string_view part) {
      const std::optional<TokenId> found = vocabulary.find(part);
      return found && tokens.types[raw(*found)] != TokenType::unused;
    };
    for (size_t cut = 1; cut < whole.size(); ++cut) {
      const std::string_view left = whole.substr(0, cut);
      const std::string_view right = whole.substr(cut);
      if (!utf8::is_continuation(whole[cut]) && is_token(left) && is_token(right))
        merges.push_back({scores[static_cast<size_t>(id)].number(), left, right, id});
    }
  }
  // The converter has no scores for a model that came with only a tokenizer.json.
  const auto is_tied = [&](const Merge& merge) { return merge.score == merges.front().score; };
  if (!merges.empty() && std::ranges::all_of(merges, is_tied)) {
    log::warning(
        "The tokens of {} have no scores, so their order stands in. --tokenizer gives the original",
        metadata.name());
    for (Merge& merge : merges) merge.score = -merge.id;
  }
  // Among equals it joins the leftmost pair, so the token on the left keeps growing.
  std::ranges::sort(merges, {}, [](const Merge& merge) {
    return std::tuple(-merge.score, -std::ssize(merge.left), -std::ssize(merge.right), merge.id);
  });
  Json::array_t pairs;
  pairs.reserve(merges.size());
  for (const Merge& merge : merges) pairs.emplace_back(Json::array_t{merge.left, merge.right});
  return pairs;
}

Json replacement(std::string_view from, std::string_view to) {
  return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
}

}  // namespace

Pipeline sentencepiece_pipeline(const tokenizer::Document& metadata, const TokenList& tokens) {
  const tokenizer::Node scheme = metadata["tokenizer.ggml.metaspace.prepend_scheme"];
  const bool adds_space = metadata["tokenizer.ggml.add_space_prefix"].boolean_or(true) &&
                          scheme.string_or("") != "never";
  Pipeline pipeline{.adds_bos = true};
  if (metadata["tokenizer.ggml.normalizer.nfc"].boolean_or(false))
    pipeline.normalizers.push_back({{"type", "NFC"}});
  if (adds_space && scheme) {
    pipeline.pre_tokenizer = {{"type", "Metaspace"},
                              {"replacement", "▁"},
                              {"prepend_scheme", scheme.string()},
                              {"split", false}};
  } else {
    if (adds_space) pipeline.normalizers.push_back({{"type", "Prepend"}, {"prepend", "▁"}});
    pipeline.normalizers.push_back(replacement(" ", "▁"));
  }
  Json decoders = Json::array();
  decoders.push_back(replacement("▁", " "));
  decoders.push_back({{"type", "ByteFallback"}});
  decoders.push_back({{"type", "Fuse"}});
  if (adds_space)
    decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  pipeline.decoder = {{"type", "Sequence"}, {"decoders", std::move(decoders)}};
  pipeline.merges = find_merges(metadata, tokens);
  return pipeline;
}

}  // namespace quire::text::gguf
