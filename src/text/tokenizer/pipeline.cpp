#include "text/tokenizer/pipeline.h"

#include <algorithm>
#include <exception>

namespace quire::text::tokenizer {
namespace {

// About how many bytes of a text are encoded at a time, where it can be cut.
constexpr size_t kStretch = 1024;

}  // namespace

void truncate(std::vector<TokenId>& tokens, size_t most, Keep keep) {
  if (tokens.size() <= most) return;
  if (keep == Keep::end) tokens.erase(tokens.begin(), tokens.end() - static_cast<ptrdiff_t>(most));
  tokens.resize(most);
}

Pipeline::Pipeline(const Settings& settings)
    : model_(load_model(settings.model())),
      normalizer_(settings.normalizer()),
      pre_tokenizer_(settings.pre_tokenizer()),
      decoder_(settings.decoder()),
      added_(settings.added_tokens(model_->vocabulary())),
      eos_(settings.eos(added_)),
      cleans_up_spaces_(settings.cleans_up_spaces()),
      keeps_(settings.truncates_left() ? Keep::end : Keep::start),
      cuts_(find_cuts(settings)) {
  index_added_tokens(settings.splits_special_tokens());
  decode_every_token();
  post_processor_ = settings.post_processor(added_, size());
}

Cuts Pipeline::find_cuts(const Settings& settings) const {
  Cuts cuts = Cuts::allowed_by(settings.normalizer(), settings.pre_tokenizer());
  if (!cuts.spaces || normalizer_({" "}).text != " ") return {};
  for (const auto& [id, token] : added_.all()) cuts.spare(token, pattern_of(token));
  return cuts;
}

std::string Pipeline::pattern_of(const AddedToken& token) const {
  return token.normalized ? normalizer_({token.content}).text : token.content;
}

void Pipeline::index_added_tokens(bool splits_special_tokens) {
  for (const auto& [id, token] : added_.all()) {
    const bool is_text = token.special && splits_special_tokens;
    AddedTokenFinder& finder = token.normalized ? in_normalized_text_ : in_raw_text_;
    finder.add(pattern_of(token), is_text ? std::nullopt : std::optional(id), token);
  }
}

void Pipeline::decode_every_token() {
  const int end_of_added = added_.all().empty() ? 0 : raw(added_.all().rbegin()->first) + 1;
  texts_.resize(std::max(model_->vocabulary().size(), end_of_added));
  for (int id = 0; id < size(); ++id) {
    const std::optional<std::string_view> spelt = spelling(TokenId{id});
    if (!spelt) continue;
    TokenText& text = texts_[id];
    text.bytes = decode_alone(TokenId{id}, /*is_first=*/false);
    text.exists = true;
    text.ends_word = decoder_.ends_word(*spelt) && text.bytes.ends_with(' ');
  }
  for (const auto& [id, token] : added_.all()) texts_[raw(id)].special = token.special;
}

std::vector<TokenId> Pipeline::encode(std::string_view text, bool add_special_tokens,
                                      size_t limit) const {
  std::vector<TokenId> tokens;
  const auto require_room = [&](size_t more) {
    if (tokens.size() + more > limit)
      throw TooManyTokens("the text has more than {} tokens", limit);
  };
  const auto& [before, after] = post_processor_.single;
  if (add_special_tokens) tokens = before;
  // The bound is taken word by word, because the stages before may shrink a text to any degree.
  append_text(text, tokens, [&](std::string_view word) {
    require_room(word.size() > limit ? model_->fewest_tokens(word) : 0);
  });
  if (add_special_tokens) tokens.insert(tokens.end(), after.begin(), after.end());
  require_room(0);
  return tokens;
}

std::vector<TokenId> Pipeline::encode_part(std::string_view text, size_t most, Keep keep) const {
  std::vector<TokenId> tokens =
      keep == Keep::start ? encode_start(text, most) : encode_end(text, most);
  truncate(tokens, most, keep);
  return tokens;
}

std::vector<TokenId> Pipeline::encode_start(std::string_view text, size_t enough) const {
  struct Enough : std::exception {};
  std::vector<TokenId> tokens;
  try {
    append_text(text, tokens, [&](std::string_view /*word*/) {
      if (tokens.size() >= enough) throw Enough();
    });
  } catch (const Enough&) {
    return tokens;
  }
  return tokens;
}

std::vector<TokenId> Pipeline::encode_end(std::string_view text, size_t enough) const {
  std::vector<TokenId> reversed;
  std::vector<TokenId> tokens;
  for (size_t end = text.size(); end > 0 && reversed.size() < enough;) {
    const size_t begin = end > kStretch ? cuts_.previous(text, end - kStretch) : 0;
    tokens.clear();
    append_stretch({text.substr(begin, end - begin), begin == 0}, tokens,
                   [](std::string_view /*word*/) {});
    reversed.insert(reversed.end(), tokens.rbegin(), tokens.rend());
    end = begin;
  }
  return {reversed.rbegin(), reversed.rend()};
}

void Pipeline::append_text(std::string_view text, std::vector<TokenId>& out,
                           const WordCheck& check) const {
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = cuts_.next(text, begin + kStretch);
    append_stretch({text.substr(begin, end - begin), begin == 0}, out, check);
    begin = end;
  }
}

void Pipeline::append_stretch(Piece stretch, std::vector<TokenId>& out,
                              const WordCheck& check) const {
  const PieceSink encode_word = [&](Piece word) {
    check(word.text);
    model_->encode(word.text, out);
  };
  const PieceSink encode_normalized = [&](Piece piece) {
    pre_tokenizer_.split(piece, encode_word);
  };
  const PieceSink encode_raw = [&](Piece piece) {
    const Passage normal = normalizer_({std::string(piece.text), piece.starts_input});
    in_normalized_text_.split({normal.text, normal.starts_input}, out, encode_normalized);
  };
  in_raw_text_.split(stretch, out, encode_raw);
}

const TokenText& Pipeline::text_of(TokenId token) const {
  static const TokenText nothing;
  return raw(token) >= 0 && raw(token) < size() ? texts_[raw(token)] : nothing;
}

std::optional<std::string_view> Pipeline::spelling(TokenId token) const {
  if (const AddedToken* added = added_.find(token)) return added->content;
  return model_->vocabulary().spelling(token);
}

std::string Pipeline::decode_alone(TokenId token, bool is_first) const {
  if (const AddedToken* added = added_.find(token)) {
    return decoder_.bytes(pattern_of(*added), is_first);
  }
  return decoder_.bytes(*model_->vocabulary().spelling(token), is_first);
}

}  // namespace quire::text::tokenizer
