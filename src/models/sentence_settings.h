#pragma once

// What sentence-transformers keeps beside a model: modules.json and the files that go with it.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/model.h"

namespace quire::models {

struct SentenceSettings {
  std::optional<Pool> pool;  // Unset without a Pooling module.
  std::vector<DenseModule> dense;
  bool normalizes = false;
  bool scores_tokens = false;  // It ends in a LogitScore module.
  std::optional<int> context;
  bool lower_case = false;
  std::optional<Config> model;         // config_sentence_transformers.json
  std::vector<std::string> unapplied;  // Defaults that are left to each request, in words.
};

bool has_pooling_module(const std::filesystem::path& folder);

// Throws an Error that names a missing file, or a module or a mode that is not built.
SentenceSettings read_sentence_settings(const std::filesystem::path& folder);

// "Tanh" for "torch.nn.modules.activation.Tanh", and empty for a class that is not torch's.
std::optional<std::string> torch_class(const Config& config, std::string_view key);

}  // namespace quire::models
