#include "text/tokenizer/cuts.h"

#include <algorithm>
#include <initializer_list>
#include <vector>

#include "text/tokenizer/classes.h"
#include "text/tokenizer/unicode.h"

namespace quire::text::tokenizer {
namespace {

bool is_one_of(Node step, std::initializer_list<std::string_view> types) {
  return std::ranges::count(types, step["type"].string()) > 0;
}

bool is_local(Node step) {
  return is_one_of(step, {"BertNormalizer", "Precompiled", "NFC", "NFD", "NFKC", "NFKD",
                          "Lowercase", "StripAccents", "Nmt"});
}

// In GPT-2's pattern and Qwen's, a space joins only the white space before it.
bool begins_words_with_spaces(Node step) {
  if (is_one_of(step, {"ByteLevel"})) return step["use_regex"].boolean_or(true);
  return is_one_of(step, {"Split"}) && step["behavior"].string() == "Isolated" &&
         !step["pattern"]["String"] && step["pattern"]["Regex"].string() == kQwen2Words;
}

// For the position of a space, which must be a grapheme of its own and follow a word.
bool is_cut(std::string_view text, size_t space) {
  if (space == 0 || space + 1 == text.size()) return false;
  const Character before = last_character(text.substr(0, space));
  return !is_whitespace(before.code_point) &&
         first_grapheme(text.substr(space - before.text.size())) == before.text &&
         first_grapheme(text.substr(space)) == " ";
}

}  // namespace

bool allows_cuts(Node normalizer, Node pre_tokenizer) {
  const std::vector<Node> rewrites = steps_of(normalizer, "normalizers");
  const std::vector<Node> splits = steps_of(pre_tokenizer, "pretokenizers");
  if (splits.empty()) return false;
  if (is_one_of(splits.front(), {"BertPreTokenizer", "WhitespaceSplit", "Whitespace"})) {
    return std::ranges::all_of(rewrites, is_local);
  }
  // Other normalizers can turn the character before a cut into white space.
  return begins_words_with_spaces(splits.front()) &&
         std::ranges::all_of(rewrites, [](Node step) { return is_one_of(step, {"NFC"}); });
}

size_t next_cut(std::string_view text, size_t from) {
  size_t at = text.find(' ', from);
  while (at != std::string_view::npos && !is_cut(text, at)) at = text.find(' ', at + 1);
  return std::min(at, text.size());
}

size_t previous_cut(std::string_view text, size_t from) {
  for (size_t at = text.rfind(' ', from); at != std::string_view::npos && at > 0;
       at = text.rfind(' ', at - 1)) {
    if (is_cut(text, at)) return at;
  }
  return 0;
}

}  // namespace quire::text::tokenizer
