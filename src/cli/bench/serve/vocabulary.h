#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "cli/bench/serve/settings.h"
#include "cli/bench/workload.h"
#include "text/tokenizer.h"

namespace quire::cli::bench {

// What the client knows of the model's tokens, and the random prompts that it makes of them.
class Vocabulary {
 public:
  // Finds or downloads the tokenizer, unless it is to be skipped or the model has none.
  explicit Vocabulary(const ServerSettings& server);

  // Null if there is none.
  const text::Tokenizer* tokenizer() const { return tokenizer_ ? &*tokenizer_ : nullptr; }
  const std::filesystem::path& folder() const { return folder_; }

  // The tokens, such as BOS, that a server adds to a random prompt.
  int added_tokens() const;

  // Random tokens, whose text gives the same tokens again.
  std::vector<TokenId> draw(int count, Random& random) const;

  // Goes on from `prefix` with `count` random tokens.
  Job make_job(std::vector<TokenId> prefix, int count, int output_tokens, Random& random) const;

 private:
  void fill(std::vector<TokenId>& tokens, size_t length, Random& random) const;
  std::string settle(std::vector<TokenId>& tokens, Random& random) const;

  std::filesystem::path folder_;
  std::optional<text::Tokenizer> tokenizer_;
  std::vector<TokenId> pool_;
};

}  // namespace quire::cli::bench
