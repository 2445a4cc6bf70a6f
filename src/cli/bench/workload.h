#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <random>
#include <vector>

#include "base/ids.h"
#include "text/tokenizer.h"

namespace quire::cli::bench {

// A request that runs for exactly `output_tokens`.
struct Job {
  std::vector<TokenId> prompt;
  int output_tokens;
};

using Random = std::mt19937_64;

struct RandomShape {
  int input_tokens;
  int output_tokens;
  int prefix_tokens = 0;  // The same in every prompt, and on top of `input_tokens`.
  double spread = 0;      // Lengths vary evenly by this share, up and down.

  // Of prompt plus output.
  int64_t longest() const;
};

// Throws an Error if so many sequences would exhaust memory.
void check_size(int64_t sequences, int64_t longest);

std::vector<Job> random_jobs(int count, const RandomShape& shape, int vocab_size, Random& random);

// The first two turns of conversations in a ShareGPT file, chosen and filtered as vLLM does. They
// repeat if there are too few.
std::vector<Job> sharegpt_jobs(int count, const std::filesystem::path& file,
                               const text::Tokenizer& tokenizer, std::optional<int> output_tokens,
                               Random& random);

}  // namespace quire::cli::bench
