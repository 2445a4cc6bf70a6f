#pragma once

#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/ids.h"

namespace quire::text {

namespace tokenizer {
class Pipeline;
class Settings;
}  // namespace tokenizer

class TooManyTokens : public Error {
 public:
  using Error::Error;
};

// The part of a text that truncation leaves.
enum class Keep { start, end };

struct EncodedPair {
  std::vector<TokenId> tokens;
  // The tokens from here on have type 1, and those before it type 0. Nothing if all have type 0.
  std::optional<size_t> type_one_start;
};

// A model's tokenizer. It does not change after loading, and any number of threads may use it.
class Tokenizer {
 public:
  static constexpr size_t kNoLimit = std::numeric_limits<size_t>::max();

  // Reads tokenizer.json, or else vocab.json with merges.txt or vocab.txt, and the settings beside
  // them. Throws an Error that names the file and what is damaged or unsupported.
  explicit Tokenizer(const std::filesystem::path& folder);
  explicit Tokenizer(const tokenizer::Settings& settings);
  Tokenizer(Tokenizer&& other) noexcept;
  ~Tokenizer();

  // Never truncates or pads. Throws an Error if `text` is not valid UTF-8, and
  // TooManyTokens as soon as it is certain to have more than `limit`.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens,
                              size_t limit = kNoLimit) const;

  // At most `most` tokens, counting the special ones, which are all kept: an Error says if they do
  // not fit. Without `keep`, the tokenizer's files decide, and most keep the start.
  std::vector<TokenId> encode_truncated(std::string_view text, bool add_special_tokens, size_t most,
                                        std::optional<Keep> keep = {}) const;

  // Like encode, with the template for pairs. Throws an Error if that is one which EncodedPair
  // cannot describe.
  EncodedPair encode_pair(std::string_view first, std::string_view second, bool add_special_tokens,
                          size_t limit = kNoLimit) const;

  // Like encode_truncated. The longer text loses tokens first.
  EncodedPair encode_pair_truncated(std::string_view first, std::string_view second,
                                    bool add_special_tokens, size_t most,
                                    std::optional<Keep> keep = {}) const;

  // Always valid UTF-8. An id that the tokenizer does not know gives no text. Unlike a stream, it
  // obeys the clean_up_tokenization_spaces of a WordPiece or Unigram tokenizer.
  std::string decode(std::span<const TokenId> tokens, bool skip_special_tokens) const;

  // The bytes that a token adds in the middle of a text. They may be part of a character.
  std::string_view bytes(TokenId token) const;

  // The token as the vocabulary spells it. Empty for an id that the tokenizer does not know.
  std::string_view spelling(TokenId token) const;

  bool is_special(TokenId token) const;
  std::optional<TokenId> eos() const;

  // One more than the largest id.
  int size() const;

 private:
  friend class Detokenizer;
  std::unique_ptr<const tokenizer::Pipeline> pipeline_;
};

}  // namespace quire::text
