#include "text/tokenizer/decoder.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

#include <fmt/core.h>

#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/unicode.h"

namespace quire::text::tokenizer {
namespace {

using Step = Decoder::Step;

int load_count(Node node) { return node.integer(0, std::numeric_limits<int>::max()); }

std::string join_with_space(std::string_view spelling, bool is_first) {
  return std::string(is_first ? "" : " ").append(spelling);
}

// An added token may hold characters that stand for no byte, and then stands for itself.
std::string from_byte_level(std::string_view spelling, bool /*is_first*/) {
  if (auto bytes = unspell_bytes(spelling)) return std::move(*bytes);
  return std::string(spelling);
}

// <0x41> is A.
std::string from_byte_fallback(std::string_view spelling, bool /*is_first*/) {
  if (spelling.size() == 6 && spelling.starts_with("<0x") && spelling.ends_with('>')) {
    unsigned char byte = 0;
    const char* end = &spelling.back();
    if (std::from_chars(&spelling[3], end, byte, 16).ptr == end) return {static_cast<char>(byte)};
  }
  return std::string(spelling);
}

Step replace(Pattern pattern, std::string_view content) {
  return [pattern = std::move(pattern), content = std::string(content)](std::string_view spelling,
                                                                        bool /*is_first*/) {
    return replace_all(spelling, pattern, content);
  };
}

Step metaspace(std::string_view mark, PrependScheme scheme) {
  return [mark = literal(mark), scheme](std::string_view spelling, bool is_first) {
    return replace_all(spelling, mark, is_first && scheme != PrependScheme::never ? "" : " ");
  };
}

Step word_piece(std::string_view prefix, bool cleans_up) {
  return [prefix = std::string(prefix), cleans_up](std::string_view spelling, bool is_first) {
    const bool continues = !is_first && spelling.starts_with(prefix);
    std::string text = continues ? std::string(spelling.substr(prefix.size()))
                                 : join_with_space(spelling, is_first);
    if (!cleans_up) return text;
    return replace_all(clean_up_spaces(std::move(text)), literal(" do not"), " don't");
  };
}

Step strip_each(std::string_view character, int start, int stop) {
  return [cut = std::string(character), start, stop](std::string_view spelling, bool /*is_first*/) {
    for (int i = 0; i < start && spelling.starts_with(cut); ++i) spelling.remove_prefix(cut.size());
    for (int i = 0; i < stop && spelling.ends_with(cut); ++i) spelling.remove_suffix(cut.size());
    return std::string(spelling);
  };
}

Step load_token_step(Node node) {
  const std::string_view type = node["type"].string();
  if (type == "ByteLevel") return from_byte_level;
  if (type == "ByteFallback") return from_byte_fallback;
  if (type == "Replace") return replace(load_pattern(node["pattern"]), node["content"].string());
  if (type == "BPEDecoder") return replace(literal(node["suffix"].string()), " ");
  if (type == "WordPiece") return word_piece(node["prefix"].string(), node["cleanup"].boolean());
  if (type == "Metaspace") {
    return metaspace(node["replacement"].character(), load_prepend_scheme(node));
  }
  if (type == "Strip") {
    return strip_each(node["content"].character(), load_count(node["start"]),
                      load_count(node["stop"]));
  }
  node["type"].unsupported();
}

}  // namespace

std::string clean_up_spaces(std::string text) {
  for (const std::string_view spaced :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    if (text.find(spaced) == std::string::npos) continue;
    text = replace_all(text, literal(spaced), trim_end(trim_start(spaced)));
  }
  return text;
}

Decoder::Decoder(Node node) {
  if (!node) steps_.emplace_back(join_with_space);
  Stage stage = Stage::tokens;
  for (const Node step : steps_of(node, "decoders")) stage = add_step(step, stage);
}

Decoder::Stage Decoder::add_step(Node node, Stage stage) {
  const std::string_view type = node["type"].string();
  if (type == "Fuse") return std::max(stage, Stage::text);
  if (type == "Strip" && stage == Stage::text && load_count(node["stop"]) == 0) {
    strip_ = {std::string(node["content"].character()), load_count(node["start"])};
    return Stage::stripped;
  }

  steps_.push_back(load_token_step(node));
  if (stage != Stage::tokens) {
    node.fail(fmt::format("is a {} after tokens are joined, which is not supported", type));
  }
  if (type == "BPEDecoder") word_suffix_ = node["suffix"].string();
  has_byte_fallback_ = type == "ByteFallback";
  if (has_byte_fallback_) return Stage::bytes;
  return type == "ByteLevel" ? Stage::text : Stage::tokens;
}

std::string Decoder::bytes(std::string_view spelling, bool is_first) const {
  std::string bytes(spelling);
  for (const Step& step : steps_) {
    bytes = step(bytes, is_first);
    check_growth(spelling.size(), bytes.size());
  }
  return bytes;
}

}  // namespace quire::text::tokenizer
