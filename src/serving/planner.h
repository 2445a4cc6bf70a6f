#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "engine/request.h"
#include "serving/generation_defaults.h"
#include "serving/options.h"
#include "serving/request.h"

namespace quire::serving {

// Throws a RequestError that blames `field` if a token is outside the vocabulary.
void check_tokens(std::span<const TokenId> tokens, int vocab_size, const std::string& field);

// `fault`, saying which prompt it is about if there are several.
RequestError blame_prompt(const RequestError& fault, size_t index, size_t prompts);

// Checks requests against a model and fills in its defaults. Any number of threads may use it.
class Planner {
 public:
  struct Model {
    int context;
    int vocab_size;
    std::optional<TokenId> main_eos;
    GenerationDefaults defaults;
    bool needs_source = false;
  };

  Planner(Model model, const Options& options);

  std::optional<TokenId> main_eos() const { return model_.main_eos; }
  const GenerationDefaults& defaults() const { return model_.defaults; }
  const std::vector<TokenId>& eos_tokens() const { return model_.defaults.eos_tokens; }

  void truncate(Request& request) const;

  // One sequence for each choice, as yet without an id. Throws a RequestError.
  std::vector<engine::Request> plan(const Request& request);

 private:
  Sampling sampling(const Request& request) const;
  int32_t alternatives(std::optional<int> asked, const std::string& field) const;
  std::vector<TokenBias> biases(const Request& request) const;
  std::vector<TokenId> stop_tokens(const Request& request) const;
  int output_limit(const Request& request, int64_t prompt_length) const;

  Model model_;
  int max_logprobs_;
  std::atomic<uint64_t> next_seed_;
};

}  // namespace quire::serving
