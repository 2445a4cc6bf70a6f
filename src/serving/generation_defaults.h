#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "base/ids.h"
#include "program/sampling.h"
#include "serving/options.h"

namespace quire::serving {

// What a model's authors, or whoever runs it, chose for requests that do not say.
struct GenerationDefaults {
  Sampling sampling{.temperature = 1};
  std::optional<int> max_tokens;
  bool caps_max_tokens = false;  // Whether `max_tokens` also limits requests that do say.
  std::vector<TokenId> eos_tokens;
};

// Reads generation_config.json, which a model need not have, or a GGUF file's keys for it. Throws
// an Error that names the file and the value at fault.
GenerationDefaults read_generation_defaults(const std::filesystem::path& model,
                                            const GenerationOptions& options);

}  // namespace quire::serving
