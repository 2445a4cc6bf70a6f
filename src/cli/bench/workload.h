#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "base/ids.h"
#include "text/tokenizer.h"

namespace quire::cli::bench {

struct Job {
  std::vector<TokenId> prompt;
  int output_tokens;
  std::optional<std::string> text;  // The prompt, for a server that tokenizes it.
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

int draw_length(int length, double spread, Random& random);

std::vector<Job> random_jobs(int count, const RandomShape& shape, int vocab_size, Random& random);

// Which entries of a file to take.
struct Selection {
  int count;
  bool shuffle = true;
  bool repeat = true;  // If there are too few.
};

// Makes up for a file that gave too few jobs, as far as `selection` allows.
void fill_up(std::vector<Job>& jobs, const Selection& selection, const std::filesystem::path& file);

// The first two turns of conversations in a ShareGPT file, chosen and filtered as vLLM does.
std::vector<Job> sharegpt_jobs(const Selection& selection, const std::filesystem::path& file,
                               const text::Tokenizer& tokenizer, std::optional<int> output_tokens,
                               Random& random);

}  // namespace quire::cli::bench
