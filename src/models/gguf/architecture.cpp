#include "models/gguf/architecture.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "models/config.h"

namespace quire::models {
namespace {

using Experts = GgufArchitecture::Experts;

constexpr auto kArchitectures = std::to_array<GgufArchitecture>({
    {.name = "gemma2", .model_type = "gemma2", .gemma_norms = true},
    {.name = "gemma3", .model_type = "gemma3_text", .qk_norm = true, .gemma_norms = true},
    {.name = "granite", .model_type = "granite", .interleaves = true},
    {.name = "llama", .model_type = "llama", .interleaves = true},
    {.name = "phi3", .model_type = "phi3", .fused = true},
    {.name = "qwen2", .model_type = "qwen2"},
    {.name = "qwen2moe", .model_type = "qwen2_moe", .experts = Experts::shared},
    {.name = "qwen3", .model_type = "qwen3", .qk_norm = true},
    {.name = "qwen3moe", .model_type = "qwen3_moe", .qk_norm = true, .experts = Experts::routed},
});

}  // namespace

GgufArchitecture find_gguf_architecture(const hub::Gguf& gguf) {
  constexpr const char* kKey = "general.architecture";
  constexpr const char* kType = "general.type";
  const Config general =
      Config::from({{kKey, gguf.value(kKey)}, {kType, gguf.value(kType)}}, gguf.name());
  general.require<std::string>(kType, "model", "only a whole model can be served");
  const auto* found = std::ranges::find(
      kArchitectures, general.find<std::string>(kKey).value_or(""), &GgufArchitecture::name);
  if (found == kArchitectures.end()) {
    std::vector<std::string_view> names(kArchitectures.size());
    std::ranges::transform(kArchitectures, names.begin(), &GgufArchitecture::name);
    general.refuse(kKey, fmt::format("from GGUF Quire reads only {}", fmt::join(names, ", ")));
  }
  // Keys outside the architecture's own are notes, except these, which mark rotated weights.
  Config::from(gguf.metadata("prism.hadamard."), gguf.name()).allow_only({});

  GgufArchitecture architecture = *found;
  if (architecture.name == "llama" && gguf.value("llama.expert_count") > 0) {
    architecture.model_type = "mixtral";
    architecture.experts = Experts::mixtral;
  } else if (architecture.name == "llama" && gguf.value("llama.attention.sliding_window") > 0) {
    architecture.model_type = "mistral";
  }
  return architecture;
}

}  // namespace quire::models
