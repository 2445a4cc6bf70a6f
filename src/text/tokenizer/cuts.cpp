#include "text/tokenizer/cuts.h"

#include <algorithm>
#include <initializer_list>
#include <vector>

#include "text/tokenizer/bert_normalizer.h"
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
bool is_lone_space(std::string_view text, size_t space) {
  if (space == 0 || space + 1 == text.size()) return false;
  const Character before = last_character(text.substr(0, space));
  return !is_whitespace(before.code_point) &&
         first_grapheme(text.substr(space - before.text.size())) == before.text &&
         first_grapheme(text.substr(space)) == " ";
}

bool is_cut(Cuts cuts, std::string_view text, size_t at) {
  if (text[at] == ' ') return cuts.spaces && is_lone_space(text, at);
  if (text[at] == '\n') return cuts.newlines;
  return cuts.ideographs && !utf8::is_continuation(text[at]) &&
         is_ideograph(first_character(text.substr(at)).code_point);
}

bool allows_spaces(const std::vector<Node>& rewrites, const std::vector<Node>& splits) {
  if (splits.empty()) return false;
  if (is_one_of(splits.front(), {"BertPreTokenizer", "WhitespaceSplit", "Whitespace"})) {
    return std::ranges::all_of(rewrites, is_local);
  }
  // Other normalizers can turn the character before a cut into white space.
  return begins_words_with_spaces(splits.front()) &&
         std::ranges::all_of(rewrites, [](Node step) { return is_one_of(step, {"NFC"}); });
}

}  // namespace

// BERT's normalizer leaves white space where a newline was, and puts a space before an ideograph.
// No accent is reordered across white space, and the pre-tokenizer ends a word there and drops it.
Cuts Cuts::allowed_by(Node normalizer, Node pre_tokenizer) {
  const std::vector<Node> rewrites = steps_of(normalizer, "normalizers");
  const std::vector<Node> splits = steps_of(pre_tokenizer, "pretokenizers");
  const bool is_bert = rewrites.size() == 1 && is_one_of(rewrites.front(), {"BertNormalizer"}) &&
                       splits.size() == 1 && is_one_of(splits.front(), {"BertPreTokenizer"});
  return {.spaces = allows_spaces(rewrites, splits),
          .newlines = is_bert,
          .ideographs = is_bert && rewrites.front()["handle_chinese_chars"].boolean()};
}

void Cuts::spare(const AddedToken& token, std::string_view pattern) {
  if (token.rstrip || pattern.find(' ') != std::string_view::npos) *this = {};
  if (token.single_word) ideographs = false;  // One that follows it makes it part of a word.
  for_each_character(pattern, [&](Character next) {
    if (is_whitespace(next.code_point)) newlines = ideographs = false;
    if (is_ideograph(next.code_point)) ideographs = false;
  });
}

size_t Cuts::next(std::string_view text, size_t from) const {
  for (size_t at = from; spaces && at < text.size(); ++at) {
    if (is_cut(*this, text, at)) return at;
  }
  return text.size();
}

size_t Cuts::previous(std::string_view text, size_t from) const {
  for (size_t at = from; spaces && at > 0; --at) {
    if (is_cut(*this, text, at)) return at;
  }
  return 0;
}

}  // namespace quire::text::tokenizer
