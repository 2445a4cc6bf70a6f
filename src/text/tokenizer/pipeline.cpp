#include "text/tokenizer/pipeline.h"

#include <algorithm>

#include "text/tokenizer.h"

namespace quire::text::tokenizer {

Pipeline::Pipeline(const Settings& settings)
    : model_(load_model(settings.model())),
      normalizer_(settings.normalizer()),
      pre_tokenizer_(settings.pre_tokenizer()),
      decoder_(settings.decoder()),
      added_(settings.added_tokens(model_->vocabulary())),
      eos_(settings.eos(added_)) {
  index_added_tokens(settings.splits_special_tokens());
  decode_every_token();
  frame_ = load_post_processor(settings.post_processor(), size());
  settings.warn_if_overruled(frame_);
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
  // The bound is taken word by word, because the stages before may shrink a text to any degree.
  const PieceSink encode_word = [&](Piece word) {
    require_room(word.text.size() > limit ? model_->fewest_tokens(word.text) : 0);
    model_->encode(word.text, tokens);
  };
  const PieceSink encode_normalized = [&](Piece piece) {
    pre_tokenizer_.split(piece, encode_word);
  };
  const PieceSink encode_raw = [&](Piece piece) {
    const Passage normal = normalizer_({std::string(piece.text), piece.starts_input});
    in_normalized_text_.split({normal.text, normal.starts_input}, tokens, encode_normalized);
  };

  if (add_special_tokens) tokens = frame_.before;
  in_raw_text_.split({.text = text, .starts_input = true}, tokens, encode_raw);
  if (add_special_tokens) tokens.insert(tokens.end(), frame_.after.begin(), frame_.after.end());
  require_room(0);
  return tokens;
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
