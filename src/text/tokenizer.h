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
}

class TooManyTokens : public Error {
 public:
  using Error::Error;
};

// A model's tokenizer. It does not change after loading, and any number of threads may use it.
class Tokenizer {
 public:
  static constexpr size_t kNoLimit = std::numeric_limits<size_t>::max();

  // Reads tokenizer.json and the settings beside it. Throws an Error that names the file and what
  // is damaged or unsupported.
  explicit Tokenizer(const std::filesystem::path& folder);
  Tokenizer(Tokenizer&& other) noexcept;
  ~Tokenizer();

  // Never truncates or pads. Throws an Error if `text` is not valid UTF-8, and
  // TooManyTokens as soon as it is certain to have more than `limit`.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens,
                              size_t limit = kNoLimit) const;

  // Always valid UTF-8. An id that the tokenizer does not know gives no text.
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
