#pragma once

// What every family is built on: a program, the embedding at its start, and the head at its end.

#include <string_view>

#include "models/config.h"
#include "models/model.h"
#include "program/builder.h"

namespace quire::models {

inline constexpr int kMaxLayers = 4096;
inline constexpr int kMaxHeads = 4096;
inline constexpr int kMaxHeadSize = 4096;
inline constexpr int kMaxWidth = 1 << 18;

// All that a family's function is given.
struct Blueprint {
  const Config& config;
  const Weights& weights;
  Purpose purpose;
  // If the network is to draft: the model's program, not yet fused. The network's own program then
  // starts with all that this declares, and none of its ops.
  const Program* target = nullptr;
  const Vision* vision = nullptr;  // If the network is to take features.

  Blueprint with(const Config& other) const { return {other, weights, purpose, target, vision}; }
};

Activation activation_in(const Config& config, std::string_view key);

class Network {
 public:
  // `defaults` is a JSON object: what transformers assumes of the family when config.json is
  // silent.
  Network(const Blueprint& blueprint, std::string_view defaults);
  Network(const Network&) = delete;  // Scopes and values point into it.

  const Config& config() const { return config_; }
  const Weights& weights() const { return weights_; }
  const Purpose& purpose() const { return purpose_; }
  int vocab_size() const { return config_.bounded("vocab_size", 1 << 22); }
  Activation activation(std::string_view key) const { return activation_in(config_, key); }
  const Vision* vision() const { return vision_; }

  // The value of a tensor of one element.
  float constant(const Scope& scope);

  Program& program() { return model_.program; }
  Scope operator/(std::string_view name) { return Scope(model_.program) / name; }

  void require_causal() const;

  // Features take the place of their tokens' rows.
  Value embed(const Scope& scope, int width, float scale = 1);
  // Adds the part of the features that is for this layer's output, if there is one.
  Value add_deep_features(const Scope& layer, Value x) const;
  // A table of positions, of which the first `unused` rows are left out. It limits the context.
  // The last of those is for `padding`, if there is one.
  Value embed_positions(const Scope& scope, int width, int rows, int unused = 0,
                        std::optional<TokenId> padding = {});

  // Keeps only the rows that the head needs, if they are known before the final norm.
  Value narrow(Value x) const;
  // One row for each output.
  Value pool(Value x) const;

  // The logits from the table in `scope`, or what the purpose asks for in their place. Ends the
  // model.
  Model head(const Scope& scope, Value x, Activation on_logits = {});

  // Ends the model with a head of the family's own.
  Model finish(Value result);
  int classes() const;

  void set_context(int context, std::optional<int> usual = {});

 private:
  Config config_;
  const Weights& weights_;
  Purpose purpose_;
  const Vision* vision_;
  Model model_;
  WeightId embedding_{};
};

// Layers whose outputs, or whose inputs, ranks would divide.
Dense widening(const Scope& scope, Value x, int outputs, bool bias = false);
Value narrowing(const Scope& scope, Value x, int outputs, bool bias = false, Activation then = {});

// A cache with a key for each query head, for heads that divide `width` among them.
CacheSpec cache_for_heads(const Config& config, std::string_view heads_key, int width);

// 1 / sqrt(size)
float inverse_root(double size);

// first, first + 1, ...
std::vector<int> counting(int first, int count);

// The keys of config.json that size a recurrence.
struct ScanKeys {
  const char* heads;
  const char* key_heads;
  const char* key_dim;
  const char* value_dim;
};

op::Scan scan_op(const Config& config, const Scope& scope, op::Scan::Rule rule, ScanKeys keys);

}  // namespace quire::models
