#include "text/tokenizer/framing.h"

#include <algorithm>

#include "base/error.h"

namespace quire::text::tokenizer {
namespace {

using Tokens = std::vector<TokenId>;

size_t room_for_text(size_t most, size_t special) {
  if (most < special) {
    throw Error("cannot truncate to {} tokens, since the tokenizer adds {} special ones", most,
                special);
  }
  return most - special;
}

const std::vector<PairPart>& pair_template(const Pipeline& pipeline) {
  const PostProcessor& processor = pipeline.post_processor();
  if (!processor.pair_fault.empty()) {
    throw Error("the tokenizer cannot encode a pair of texts: {}", processor.pair_fault);
  }
  return processor.pair;
}

size_t count_special(const std::vector<PairPart>& parts, bool add_special_tokens) {
  size_t count = 0;
  for (const PairPart& part : parts) count += part.tokens.size();
  return add_special_tokens ? count : 0;
}

EncodedPair join(const std::vector<PairPart>& parts, const std::array<Tokens, 2>& texts,
                 bool add_special_tokens) {
  EncodedPair pair;
  for (const PairPart& part : parts) {
    if (!part.text && !add_special_tokens) continue;
    const Tokens& tokens = part.text ? texts[*part.text] : part.tokens;
    if (part.is_type_one && !tokens.empty() && !pair.type_one_start) {
      pair.type_one_start = pair.tokens.size();
    }
    pair.tokens.insert(pair.tokens.end(), tokens.begin(), tokens.end());
  }
  return pair;
}

// Encodes all of the text with fewer bytes, and only as much of the other.
bool is_first_longer(const Pipeline& pipeline, TextPair texts) {
  const auto count = [&](size_t text, size_t most) {
    return pipeline.encode_part(texts[text], most, Keep::start).size();
  };
  if (texts[0].size() < texts[1].size()) {
    const size_t first = count(0, Tokenizer::kNoLimit);
    return first > count(1, first);
  }
  const size_t second = count(1, Tokenizer::kNoLimit);
  return count(0, second + 1) > second;
}

}  // namespace

Tokens encode_truncated(const Pipeline& pipeline, std::string_view text, bool add_special_tokens,
                        size_t most, Keep keep) {
  if (!add_special_tokens) return pipeline.encode_part(text, most, keep);
  const auto& [before, after] = pipeline.post_processor().single;
  Tokens tokens =
      pipeline.encode_part(text, room_for_text(most, before.size() + after.size()), keep);
  tokens.insert(tokens.begin(), before.begin(), before.end());
  tokens.insert(tokens.end(), after.begin(), after.end());
  return tokens;
}

EncodedPair encode_pair(const Pipeline& pipeline, TextPair texts, bool add_special_tokens,
                        size_t limit) {
  const std::vector<PairPart>& parts = pair_template(pipeline);
  EncodedPair pair = join(
      parts, {pipeline.encode(texts[0], false, limit), pipeline.encode(texts[1], false, limit)},
      add_special_tokens);
  if (pair.tokens.size() > limit) throw TooManyTokens("the texts have more than {} tokens", limit);
  return pair;
}

EncodedPair encode_pair_truncated(const Pipeline& pipeline, TextPair texts, bool add_special_tokens,
                                  size_t most, Keep keep) {
  const std::vector<PairPart>& parts = pair_template(pipeline);
  const size_t room = room_for_text(most, count_special(parts, add_special_tokens));
  std::array tokens{pipeline.encode_part(texts[0], room, keep),
                    pipeline.encode_part(texts[1], room, keep)};
  if (tokens[0].size() + tokens[1].size() > room) {
    // The longer text gets the odd token, and that alone can call for more of the texts.
    const bool is_open = room % 2 == 1 && tokens[0].size() == room && tokens[1].size() == room;
    const bool first_is_longer =
        is_open ? is_first_longer(pipeline, texts) : tokens[0].size() > tokens[1].size();
    Tokens& shorter = tokens[first_is_longer ? 1 : 0];
    truncate(shorter, room / 2, keep);
    truncate(tokens[first_is_longer ? 0 : 1], room - shorter.size(), keep);
  }
  return join(parts, tokens, add_special_tokens);
}

}  // namespace quire::text::tokenizer
