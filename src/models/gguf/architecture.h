#pragma once

#include <string_view>

#include "hub/gguf.h"

namespace quire::models {

// How llama.cpp stores a family.
struct GgufArchitecture {
  enum class Experts { none, mixtral, routed, shared };

  std::string_view name;        // As in general.architecture.
  std::string_view model_type;  // As in config.json.
  bool interleaves = false;     // Rows of queries and keys are in the order that turns neighbours.
  bool qk_norm = false;
  bool gemma_norms = false;  // Each block has two norms, which are stored with their 1 added.
  bool fused = false;
  Experts experts = Experts::none;
};

// Throws an Error unless the file holds a model, of a family that Quire reads from GGUF.
GgufArchitecture find_gguf_architecture(const hub::Gguf& gguf);

}  // namespace quire::models
