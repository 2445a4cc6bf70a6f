#include "text/tokenizer/bert_normalizer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "text/tokenizer/unicode.h"

namespace quire::text::tokenizer {
namespace {

bool is_dropped(char32_t code_point) {
  if (code_point == '\t' || code_point == '\n' || code_point == '\r') return false;
  return code_point == utf8::kReplacement || is_control(code_point);
}

std::string without_accents(std::string_view text) {
  std::string bare;
  bare.reserve(text.size());
  for_each_character(normalize(text, NormalForm::nfd), [&](Character next) {
    if (!is_nonspacing_mark(next.code_point)) bare += next.text;
  });
  return bare;
}

}  // namespace

// The tokenizers library's list, which leaves out the start of Extension E and all after it.
bool is_ideograph(char32_t code_point) {
  constexpr auto kBlocks = std::to_array<std::pair<char32_t, char32_t>>({
      {0x4e00, 0x9fff},
      {0x3400, 0x4dbf},
      {0xf900, 0xfaff},
      {0x20000, 0x2a6df},
      {0x2a700, 0x2b81f},
      {0x2b920, 0x2ceaf},
      {0x2f800, 0x2fa1f},
  });
  return code_point >= 0x3400 && std::ranges::any_of(kBlocks, [&](const auto& block) {
           return code_point >= block.first && code_point <= block.second;
         });
}

BertNormalizer::BertNormalizer(Node node)
    : cleans_(node["clean_text"].boolean()),
      spaces_ideographs_(node["handle_chinese_chars"].boolean()),
      lowercases_(node["lowercase"].boolean()),
      strips_accents_(node["strip_accents"].boolean_or(lowercases_)) {}

std::string BertNormalizer::apply(std::string_view text) const {
  std::string normal = clean_and_space(text);
  if (strips_accents_ && !std::ranges::all_of(normal, is_ascii)) normal = without_accents(normal);
  if (lowercases_) normal = lowercase(normal);
  return normal;
}

std::string BertNormalizer::clean_and_space(std::string_view text) const {
  std::string clean;
  clean.reserve(text.size());
  for_each_character(text, [&](Character next) {
    if (next.code_point >= ' ' && next.code_point <= '~') {
      clean += next.text.front();
    } else if (spaces_ideographs_ && is_ideograph(next.code_point)) {
      clean.append(" ").append(next.text).append(" ");
    } else if (!cleans_) {
      clean += next.text;
    } else if (!is_dropped(next.code_point)) {
      clean += is_whitespace(next.code_point) ? " " : next.text;
    }
  });
  return clean;
}

}  // namespace quire::text::tokenizer
