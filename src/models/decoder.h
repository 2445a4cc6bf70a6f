#pragma once

// The blocks that Llama and its many relatives share.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "models/network.h"
#include "models/rope.h"

namespace quire::models {

// How a family differs from Llama, in all its layers.
struct DecoderStyle {
  float norm_offset = 0;  // 1 if its norms store their scale less 1.
  const char* activation_key = "hidden_act";
  bool partial_rope = false;
  const char* rope_size_key = "head_dim";
  bool has_linear_attention = false;
  float branch_scale = 1;  // Of all that is added to the residual stream.
};

struct AttentionOptions {
  bool qkv_bias = false;
  bool output_bias = false;
  bool qk_norm = false;
  bool fused = false;  // One tensor, `qkv_proj`, holds all three.
  bool rotates_neighbours = false;
  bool local_rope = false;  // Sliding-window layers have a rope of their own.
  bool sinks = false;
  std::optional<float> scale;
  float cap = 0;
};

struct MlpOptions {
  bool bias = false;
  bool fused = false;  // One tensor, `gate_up_proj`, holds the gates and then their values.
  int size = 0;        // 0 takes `intermediate_size`.
};

class Decoder : public Network {
 public:
  enum class LayerType { full, sliding, linear };

  Decoder(const Blueprint& blueprint, std::string_view defaults, DecoderStyle style = {});

  int hidden_size() const { return hidden_size_; }
  int heads() const { return heads_; }
  int layer_count() const { return static_cast<int>(types_.size()); }
  float epsilon() const { return epsilon_; }
  float cap(std::string_view key) const;  // 0 for none.
  Activation mlp_activation() const { return activation(style_.activation_key); }

  // For a config with no `layer_types`: gives this type to the layers that the rule picks.
  void assume_type(LayerType type, const std::function<bool(int)>& applies_to);
  void assume_qwen_windows();
  LayerType type_of(const Scope& layer) const { return types_[layer.index()]; }

  Value embed(const Scope& scope, float scale = 1) {
    return Network::embed(scope, hidden_size_, scale);
  }
  std::vector<Scope> layers(const Scope& scope) const { return scope.numbered(layer_count()); }

  Norm norm(const Scope& scope, int width) const;
  Value rms_norm(const Scope& scope, Value x) const { return normalize(x, norm(scope, x.width())); }

  Value self_attention(const Scope& scope, Value x, const AttentionOptions& options) const;
  Value gated_mlp(const Scope& scope, Value x, MlpOptions options = {}) const;

  // The parts of those two, for a family that puts them together in its own way.
  CacheSpec cache_of(const Scope& layer) const;
  RopeSpec rope(int head_dim, bool local = false) const;
  op::Attention attention_op(const Scope& scope, const AttentionOptions& options) const;
  Value mlp_hidden(const Scope& scope, Value x, MlpOptions options) const;
  Value project_back(const Scope& scope, Value x, bool bias = false) const;

  // The final norm and the head, for the step's outputs only. Ends the model.
  Model language_head(const Scope& scope, const Scope& norm, Value x, Activation on_logits = {});

 private:
  std::vector<Dense> qkv_layers(const Scope& scope, Value x, const op::Attention& attention,
                                const AttentionOptions& options) const;

  DecoderStyle style_;
  int hidden_size_;
  int heads_;
  float epsilon_;
  std::vector<LayerType> types_;
};

// The outputs `order` of each of `heads` stretches, which lie `stride` apart.
std::vector<int> in_each_head(int heads, int stride, const std::vector<int>& order);

}  // namespace quire::models
