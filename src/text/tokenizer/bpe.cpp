#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "base/error.h"

namespace quire::text::tokenizer {
namespace {

// Reads "a b" or ["a", "b"].
std::pair<std::string_view, std::string_view> halves_of(Node merge) {
  if (merge.is_array() && merge.size() == 2) return {merge[0].string(), merge[1].string()};
  if (!merge.is_string() || std::ranges::count(merge.string(), ' ') != 1) {
    merge.fail("must be a pair of tokens");
  }
  const std::string_view text = merge.string();
  const size_t space = text.find(' ');
  return {text.substr(0, space), text.substr(space + 1)};
}

}  // namespace

Bpe::Bpe(const ModelSource& source)
    : vocabulary_(source.vocabulary),
      merges_(source.merges.size()),
      prefix_(source.options["continuing_subword_prefix"].string_or("")),
      suffix_(source.options["end_of_word_suffix"].string_or("")),
      ignore_merges_(source.options["ignore_merges"].boolean_or(false)),
      fuse_unknown_(source.options["fuse_unk"].boolean_or(false)),
      merges_whole_(vocabulary_.size()) {
  const Node node = source.options;
  if (node["dropout"] && node["dropout"].number() != 0) {
    node["dropout"].fail("makes tokenizing random, which is not supported");
  }
  if (node["unk_token"]) unknown_ = node["unk_token"].string();
  if (node["byte_fallback"].boolean_or(false)) fallback_bytes_ = vocabulary_.byte_tokens();
  for (char32_t code_point = 0; code_point < short_characters_.size(); ++code_point) {
    std::string spelling;
    utf8::append(spelling, code_point);
    short_characters_[code_point] = vocabulary_.find(spelling);
  }
  for (const Node merge : source.merges.items()) {
    if (!merge.is_string() || !merge.string().starts_with("#version")) load_merge(merge);
  }
  for (int id = 0; id < vocabulary_.size(); ++id) {
    longest_spelling_ =
        std::max(longest_spelling_, vocabulary_.spelling(TokenId{id}).value_or("").size());
  }
}

void Bpe::load_merge(Node merge) {
  const auto [left, right] = halves_of(merge);
  if (left.empty() || right.empty()) merge.fail("has an empty token");
  const std::string joined =
      std::string(left).append(right.substr(std::min(prefix_.size(), right.size())));
  const TokenId left_token = require(left, merge);
  const TokenId right_token = require(right, merge);
  merges_.add(left_token, right_token, require(joined, merge));
  seams_.set(seam(last_character(left).code_point, first_character(right).code_point));
}

TokenId Bpe::require(std::string_view spelling, Node place) const {
  if (const auto token = vocabulary_.find(spelling)) return *token;
  place.fail(fmt::format("needs \"{}\", which is not in the vocabulary", utf8::repair(spelling)));
}

size_t Bpe::seam(char32_t left, char32_t right) {
  constexpr uint32_t kGoldenRatio = 0x9e3779b9;
  return ((left * kGoldenRatio >> (32 - kSeamBits)) + right) % (size_t{1} << kSeamBits);
}

void Bpe::encode(std::string_view word, std::vector<TokenId>& out) const {
  constexpr size_t kLongWord = 32;
  if (const auto token = ignore_merges_ ? vocabulary_.find(word) : std::nullopt) {
    out.push_back(*token);
  } else if (word.size() > kLongWord && prefix_.empty() && suffix_.empty()) {
    encode_in_parts(word, out);
  } else {
    encode_part(word, out);
  }
}

// Characters may be dropped or fused, so it counts those that merging would start from. Each of
// them adds at least a byte to the spelling of the token that it ends up in.
size_t Bpe::fewest_tokens(std::string_view word) const {
  if (word.size() <= longest_spelling_) return 0;
  std::vector<TokenId> characters;
  append_characters(word, characters);
  return characters.size() / longest_spelling_;
}

// Llama 2 and Gemma take a whole text as one word. Cutting it where no merge can reach gives the
// same tokens, much sooner.
void Bpe::encode_in_parts(std::string_view word, std::vector<TokenId>& out) const {
  Character previous = first_character(word);
  size_t begin = 0;
  for (size_t at = previous.text.size(); at < word.size(); at += previous.text.size()) {
    const Character next = first_character(word.substr(at));
    if (!seams_[seam(previous.code_point, next.code_point)] && find(previous) && find(next)) {
      encode_part(word.substr(begin, at - begin), out);
      begin = at;
    }
    previous = next;
  }
  encode_part(word.substr(begin), out);
}

void Bpe::encode_part(std::string_view part, std::vector<TokenId>& out) const {
  const std::optional<TokenId> whole = vocabulary_.find(part);
  if (whole && merges_whole_[raw(*whole)].load(std::memory_order_relaxed)) {
    out.push_back(*whole);
    return;
  }
  const size_t start = out.size();
  append_characters(part, out);
  const size_t count = merges_.apply(std::span(out).subspan(start));
  out.resize(start + count);
  if (count == 1 && out.back() == whole && vocabulary_.spelling(*whole) == part) {
    merges_whole_[raw(*whole)].store(true, std::memory_order_relaxed);
  }
}

void Bpe::append_characters(std::string_view word, std::vector<TokenId>& out) const {
  bool owes_unknown = false;
  const auto settle_unknown = [&] {
    if (std::exchange(owes_unknown, false)) out.push_back(unknown_token());
  };
  std::string affixed;
  for_each_character(word, [&](Character next) {
    const bool takes_prefix = !prefix_.empty() && next.text.begin() != word.begin();
    const bool takes_suffix = !suffix_.empty() && next.text.end() == word.end();
    const bool is_affixed = takes_prefix || takes_suffix;
    if (is_affixed) {
      affixed.assign(takes_prefix ? prefix_ : "").append(next.text);
      if (takes_suffix) affixed += suffix_;
    }
    if (const auto token = is_affixed ? vocabulary_.find(affixed) : find(next)) {
      settle_unknown();
      out.push_back(*token);
    } else if (!append_bytes(is_affixed ? affixed : next.text, out) && unknown_) {
      if (!fuse_unknown_) settle_unknown();
      owes_unknown = true;
    }
  });
  settle_unknown();
}

bool Bpe::append_bytes(std::string_view spelling, std::vector<TokenId>& out) const {
  const auto token_of = [&](unsigned char byte) { return fallback_bytes_[byte]; };
  if (!std::ranges::all_of(spelling, &std::optional<TokenId>::has_value, token_of)) return false;
  for (const char byte : spelling) out.push_back(*token_of(byte));
  return true;
}

// Not checked on loading: a byte-level file may name a token that it neither has nor needs.
TokenId Bpe::unknown_token() const {
  if (const auto token = vocabulary_.find(*unknown_)) return *token;
  throw Error("the text needs the unk_token \"{}\", which tokenizer.json lacks", *unknown_);
}

std::optional<TokenId> Bpe::find(Character character) const {
  return character.code_point < short_characters_.size() ? short_characters_[character.code_point]
                                                         : vocabulary_.find(character.text);
}

}  // namespace quire::text::tokenizer
