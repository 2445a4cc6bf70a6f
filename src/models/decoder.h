#pragma once

// The blocks that decoder-only transformers share.

#include <optional>
#include <vector>

#include "models/config.h"
#include "models/model.h"
#include "models/rope.h"
#include "program/builder.h"

namespace quire::models {

// What transformers assumes of a family when config.json is silent.
struct DecoderDefaults {
  int positions;
  std::optional<int> head_dim;  // Unset: the hidden size divided among the heads.
};

struct AttentionOptions {
  bool qkv_bias = false;
  bool output_bias = false;
  bool qk_norm = false;
};

// Reads the usual sizes from a config, and builds a Model block by block.
class Decoder {
 public:
  Decoder(const Config& config, const Weights& weights, DecoderDefaults defaults);
  Decoder(const Decoder&) = delete;  // Scopes and values point into it.

  Scope operator/(std::string_view name) { return Scope(program_) / name; }

  Value embed(const Scope& scope);
  std::vector<Scope> layers(const Scope& scope) const { return scope.numbered(layers_); }
  Value rms_norm(const Scope& scope, Value x) const;
  Value self_attention(const Scope& scope, Value x, AttentionOptions options) const;
  Value gated_mlp(const Scope& scope, Value x, bool bias = false) const;

  // The final norm and the logits, for the step's outputs only. Ends the model.
  Model language_head(const Scope& head, const Scope& norm, Value x);

 private:
  const Weights& weights_;
  int vocab_size_;
  int hidden_size_;
  int mlp_size_;
  int layers_;
  int heads_;
  CacheSpec cache_;
  float epsilon_;
  bool tie_embeddings_;
  Rope rope_;

  Program program_;
  WeightId embedding_{};
};

}  // namespace quire::models
