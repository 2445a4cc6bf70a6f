#include "text/tokenizer/unigram.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace quire::text::tokenizer {
namespace {

constexpr double kUnknownPenalty = 10;

std::vector<std::string_view> load_spellings(Node list) {
  if (list.size() == 0) list.fail("has no tokens");
  if (list.size() > kLargestId) list.fail(fmt::format("has more than {} tokens", kLargestId));
  std::vector<std::string_view> spellings;
  for (const Node entry : list.items()) spellings.push_back(entry[0].string());
  return spellings;
}

// The tokenizers library reads a number as its digits divided by a power of ten, which rounds
// twice. The last bit decides between two orders of the same tokens, as in a run of dots.
double rounded_twice(double score) {
  std::string digits = fmt::format("{}", score);
  const size_t point = digits.find('.');
  if (point == std::string::npos || digits.find('e') != std::string::npos) return score;
  digits.erase(point, 1);
  return static_cast<double>(std::strtoll(digits.c_str(), nullptr, 10)) /
         std::pow(10.0, static_cast<double>(digits.size() - point));
}

}  // namespace

Unigram::Unigram(const ModelSource& source)
    : vocabulary_(load_spellings(source.vocabulary)), trie_(vocabulary_) {
  for (const Node entry : source.vocabulary.items()) {
    const double score = entry[1].number();
    if (!std::isfinite(score)) entry[1].fail("must be finite");
    scores_.push_back(source.is_rebuilt ? score : rounded_twice(score));
    longest_spelling_ = std::max(longest_spelling_, entry[0].string().size());
  }
  unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
  if (const Node id = source.options["unk_id"]) {
    unknown_ = TokenId{id.integer(0, vocabulary_.size() - 1)};
  }
  if (source.options["byte_fallback"].boolean_or(false)) {
    fallback_bytes_ = vocabulary_.byte_tokens();
  }
}

void Unigram::encode(std::string_view word, std::vector<TokenId>& out) const {
  const std::vector<Path> paths = best_paths(word);
  const size_t start = out.size();
  for (size_t at = word.size(); at > 0;) {
    const size_t end = at;
    while (at > 0 && paths[at].token == unknown_) at -= paths[at].length;
    if (at < end) {
      append_unknown_reversed(word.substr(at, end - at), out);
    } else {
      out.push_back(paths[at].token);
      at -= paths[at].length;
    }
  }
  std::reverse(out.begin() + static_cast<ptrdiff_t>(start), out.end());
}

std::vector<Unigram::Path> Unigram::best_paths(std::string_view word) const {
  std::vector<Path> paths(word.size() + 1);
  for (size_t at = 0; at < word.size();) {
    const size_t character = first_character(word.substr(at)).text.size();
    const auto improves = [&](size_t length, double score) {
      return paths[at + length].length == 0 || score > paths[at + length].score;
    };
    bool is_known = false;
    trie_.for_each_match(Trie::State::root, word.substr(at), [&](TokenId token, size_t length) {
      const double score = paths[at].score + scores_[raw(token)];
      if (improves(length, score))
        paths[at + length] = {score, static_cast<uint32_t>(length), token};
      is_known |= length == character;
    });
    const double score = paths[at].score + unknown_score_;
    if (!is_known && improves(character, score)) {
      paths[at + character] = {score, static_cast<uint32_t>(character), unknown_token()};
    }
    at += character;
  }
  return paths;
}

void Unigram::append_unknown_reversed(std::string_view run, std::vector<TokenId>& out) const {
  const auto token_of = [&](unsigned char byte) { return fallback_bytes_[byte]; };
  if (const auto token = vocabulary_.find(run)) {
    out.push_back(*token);
  } else if (std::ranges::all_of(run, &std::optional<TokenId>::has_value, token_of)) {
    for (size_t at = run.size(); at > 0; --at) out.push_back(*token_of(run[at - 1]));
  } else {
    out.push_back(*unknown_);
  }
}

// A run of unknown characters, or of the unknown token's own spelling, may be a single token. So
// it counts only the characters that can be part of no such run.
size_t Unigram::fewest_tokens(std::string_view word) const {
  const std::string_view unknown = unknown_ ? *vocabulary_.spelling(*unknown_) : "";
  size_t known_bytes = 0;
  for_each_character(word, [&](Character next) {
    if (vocabulary_.find(next.text) && unknown.find(next.text) == std::string_view::npos) {
      known_bytes += next.text.size();
    }
  });
  return known_bytes / longest_spelling_;
}

TokenId Unigram::unknown_token() const {
  if (!unknown_) throw Error("the text needs an unk_id, which tokenizer.json lacks");
  return *unknown_;
}

}  // namespace quire::text::tokenizer
