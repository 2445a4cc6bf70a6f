#include "text/tokenizer/added_tokens.h"

#include <algorithm>
#include <utility>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace quire::text::tokenizer {
namespace {

uint64_t edge(uint32_t node, unsigned char byte) { return uint64_t{node} << 8 | byte; }

bool is_word_character(Character character) {
  static const Pattern word = regex(R"([\w\u200c\u200d])");
  bool found = false;
  word(character.text, [&](size_t /*begin*/, size_t /*end*/) { found = true; });
  return found;
}

bool touches_word(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && is_word_character(last_character(text.substr(0, begin)))) ||
         (end < text.size() && is_word_character(first_character(text.substr(end))));
}

}  // namespace

AddedToken load_added_token(Node node, bool special) {
  if (node.is_string()) {
    return {.content = std::string(node.string()), .special = special, .normalized = !special};
  }
  special = node["special"].boolean_or(special);
  return {.content = std::string(node["content"].string()),
          .special = special,
          .normalized = node["normalized"].boolean_or(!special),
          .single_word = node["single_word"].boolean_or(false),
          .lstrip = node["lstrip"].boolean_or(false),
          .rstrip = node["rstrip"].boolean_or(false)};
}

std::optional<TokenId> AddedTokens::add(AddedToken token) {
  if (token.content.empty()) return std::nullopt;
  std::optional<TokenId> id = find(token.content);
  if (!id) id = vocabulary_->find(token.content);
  if (!id) id = TokenId{next_id_};
  next_id_ = std::max(next_id_, raw(*id) + 1);

  ids_[token.content] = *id;
  AddedToken& stored = tokens_[*id];
  token.special |= stored.special;
  stored = std::move(token);
  return id;
}

std::optional<TokenId> AddedTokens::find(std::string_view content) const {
  const auto found = ids_.find(content);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

const AddedToken* AddedTokens::find(TokenId id) const {
  const auto found = tokens_.find(id);
  return found == tokens_.end() ? nullptr : &found->second;
}

void AddedTokenFinder::add(std::string_view pattern, std::optional<TokenId> id,
                           const AddedToken& token) {
  if (pattern.empty()) return;
  first_bytes_[static_cast<unsigned char>(pattern.front())] = true;
  uint32_t node = 0;
  for (const char byte : pattern) {
    const auto [next, is_new] = edges_.try_emplace(edge(node, byte), nodes_.size());
    if (is_new) nodes_.emplace_back();
    node = next->second;
  }
  nodes_[node] = {pattern.size(), id, token.single_word, token.lstrip, token.rstrip};
}

const AddedTokenFinder::Entry* AddedTokenFinder::longest_prefix(std::string_view text) const {
  const Entry* longest = nullptr;
  uint32_t node = 0;
  for (const char byte : text) {
    const auto next = edges_.find(edge(node, byte));
    if (next == edges_.end()) break;
    node = next->second;
    if (nodes_[node]) longest = &*nodes_[node];
  }
  return longest;
}

void AddedTokenFinder::split(Piece piece, std::vector<TokenId>& out,
                             const PieceSink& between) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  size_t end_of_spaces = 0;  // Kept so that a run of spaces is measured only once.
  for (size_t at = 0; at < text.size();) {
    const bool may_begin = first_bytes_[static_cast<unsigned char>(text[at])];
    const Entry* entry = may_begin ? longest_prefix(text.substr(at)) : nullptr;
    if (entry == nullptr) {
      ++at;
      continue;
    }
    size_t begin = std::exchange(at, at + entry->length);
    if (!entry->id || (entry->single_word && touches_word(text, begin, at))) continue;

    if (entry->lstrip && done < begin) {
      begin = done + trim_end(text.substr(done, begin - done)).size();
    }
    if (done < begin) between(piece.slice(done, begin));
    out.push_back(*entry->id);
    if (entry->rstrip && end_of_spaces < at) {
      end_of_spaces = text.size() - trim_start(text.substr(at)).size();
    }
    done = entry->rstrip ? end_of_spaces : at;
  }
  if (done < text.size()) between(piece.slice(done, text.size()));
}

}  // namespace quire::text::tokenizer
