#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/rows.h"
#include "program/step.h"

namespace quire::cpu {

// The lowest among equals.
TokenId first_best(const Kernels& kernels, std::span<const float> logits);

// Turns rows of logits into outputs, as program/sampling.h lays down. Each thread has one.
class alignas(kCacheLine) Sampler {
 public:
  explicit Sampler(const Kernels& kernels) : kernels_(kernels) {}

  struct Result {
    Output output;  // Without its range of alternatives.
    std::vector<TokenLogprob> alternatives;
  };

  // `masks` holds all those of the step. The row is left as it is, since a draft may stand where
  // the token goes.
  Result sample(std::span<const float> logits, const Batch::Output& request,
                std::span<const uint32_t> masks);

 private:
  struct Candidate {
    float logit;
    int32_t token;
  };

  // A token is kept if it reaches both.
  struct Cutoff {
    float logit;
    float weight;
  };

  std::span<const float> adjust(std::span<const float> logits, const Batch::Output& request,
                                std::span<const uint32_t> masks);
  void penalize(const Row& row, int length);
  std::optional<Cutoff> weigh(std::span<const float> logits, const Sampling& sampling);
  float logit_at_rank(std::span<const float> logits, int rank);
  std::span<const float> process(std::span<const float> logits, float temperature, Cutoff cutoff);
  float nucleus_floor(float floor, float top_p);
  TokenId pick(float floor, double uniform);
  void add_logprobs(std::span<const float> logits, int alternatives, bool as_logits,
                    Result& result);
  std::span<Candidate> most_likely(std::span<const float> logits, size_t count);

  const Kernels& kernels_;
  std::vector<float> adjusted_;
  std::vector<int32_t> counts_;  // By token. All zero between calls.
  std::vector<float> weights_;   // Probabilities, with 1 for the likeliest token.
  std::vector<float> heavy_;
  std::vector<double> run_ends_;
  std::vector<Candidate> candidates_;
};

}  // namespace quire::cpu
