#include "models/gguf/keys.h"

#include <nlohmann/json.hpp>

namespace quire::models {

GgufKeys::GgufKeys(const hub::Gguf& gguf, std::string_view architecture)
    : prefix_(std::string(architecture) + "."),
      config_(Config::from(gguf.metadata(prefix_), gguf.name())) {}

const std::string& GgufKeys::take(std::string_view key) {
  return *taken_.insert(prefix_ + std::string(key)).first;
}

void GgufKeys::refuse_unread() const {
  for (const std::string& key : config_.keys()) {
    if (taken_.contains(key)) continue;
    // The converter writes these even for a model that has no such experts.
    if (key.starts_with(prefix_ + "expert_") && config_.find<double>(key) == 0) continue;
    config_.refuse(key,
                   "Quire does not read this key. Name the original model with --hf-config-path, "
                   "to use its config.json");
  }
}

}  // namespace quire::models
