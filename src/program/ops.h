#pragma once

// The op set. backends/reference/ spells out the arithmetic of each.

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <variant>
#include <vector>

#include "base/ids.h"
#include "base/range.h"
#include "program/activation.h"

namespace quire {

enum class ValueId : int32_t {};
enum class WeightId : int32_t {};
enum class CacheId : int32_t {};
enum class RopeId : int32_t {};

// x / sqrt(mean(x^2) + epsilon) * (offset + scale) + bias. With no scale, that factor is 1.
struct Norm {
  std::optional<WeightId> scale;
  float epsilon;
  float offset = 0;
  bool centres = false;  // Whether x loses its mean first, as in a layer norm.
  std::optional<WeightId> bias;

  // Only such a norm is part of another op.
  bool is_plain() const { return scale && !centres && !bias; }
};

// What an output makes of the tokens of its span. If all of them are outputs, each keeps its own.
enum class Pool { last, first, mean };

// How a token chooses experts, and weighs them, from the logits of a router. Among equals, the
// lower index wins.
struct Routing {
  int chosen;
  bool sigmoid = false;       // The scores are sigmoids of the logits, and otherwise their softmax.
  bool renormalizes = false;  // The chosen scores are divided by their sum.
  float scale = 1;            // And then multiplied by this,
  std::optional<WeightId> expert_scales;  // and by this.
  std::optional<WeightId> choice_bias;    // Added to the scores for choosing, but not for weighing.
  // The experts form equal groups, and only those of the best groups can be chosen. A group is as
  // good as the sum of its best scores, of which one or two vote.
  int groups = 1;
  int chosen_groups = 1;
  int group_votes = 1;
};

namespace op {

// A row of `table` for each token, times `scale`. A table of one row serves both segments.
struct Embed {
  enum class By { token, position, segment };

  WeightId table;
  ValueId out;
  By by = By::token;
  float scale = 1;
  // With positions, this token takes row 0 and is not counted, and the others start at row 1.
  std::optional<TokenId> padding;
  int ahead = 0;                // It takes the token this many positions on.
  bool may_lack_token = false;  // A draft model's table may lack the padding of the model's.
};

// Each of `groups` equal stretches of a row is normalised alone. The scale is as wide as a stretch,
// or as the row.
struct Normalize {
  ValueId in;
  Norm norm;
  ValueId out;
  int groups = 1;
  std::optional<ValueId> residual;  // Set by fusion, as for a Linear.
};

struct Add {
  ValueId left;
  ValueId right;
  ValueId out;
};

// activation(in), as the gate of `value` if there is one. `in` may then be a single column.
struct Activate {
  ValueId in;
  Activation activation;
  std::optional<ValueId> value;
  ValueId out;
};

// Columns from `first` on.
struct Slice {
  ValueId in;
  int first;
  ValueId out;
};

// The columns of `left`, and then those of `right`.
struct Join {
  ValueId left;
  ValueId right;
  ValueId out;
};

struct Projection {
  WeightId weight;  // [outputs, inputs]
  std::optional<WeightId> bias;
};

// activation(in * weight^T + bias), with the results of the projections side by side.
struct Linear {
  ValueId in;
  std::vector<Projection> projections;
  Activation activation;
  bool gated = false;  // If so, the first of two projections of one size gates the second.
  ValueId out;

  // Set by fusion.
  std::optional<Norm> norm;         // Applied to `in` first.
  std::optional<ValueId> residual;  // Added to the result. It may share memory with `out`.
};

// A row is a head for each weight. A head's first `kept` columns stay as they are, and its weight
// projects the rest.
struct HeadLinear {
  ValueId in;
  std::vector<WeightId> weights;
  int kept;
  ValueId out;
};

// Normalises and rotates each query and key, stores the keys and values at their positions in the
// cache, and attends over what the sequence has stored up to there. Query head h reads key head
// h / (heads / cache.heads).
struct Attention {
  ValueId qkv;  // All queries, then all keys, then all values. The op may overwrite it.
  int heads;
  CacheId cache;
  std::optional<Norm> query_norm;  // Per head, before rotation.
  std::optional<Norm> key_norm;
  std::optional<RopeId> rope;
  float scale;  // Of the scores.
  ValueId out;

  // In these two cases, `qkv` is only the queries.
  std::optional<ValueId> latent;  // The keys of a latent cache.
  bool stores = true;             // If not, an earlier op has filled the cache.

  float value_epsilon = 0;        // Unless 0, each value gets a norm with no scale.
  float cap = 0;                  // Unless 0, a score s becomes cap * tanh(s / cap).
  std::optional<WeightId> sinks;  // For each head, the score of one more key, whose value is 0.
  bool causal = true;             // If not, a token sees all of its span, which starts at 0.
  bool in_windows = false;        // It then sees only the window of its TokenMark.
};

// The weighted sum of the gated MLPs that each token is routed to.
struct Mixture {
  struct Expert {
    Projection gate;
    Projection up;
    Projection down;
  };

  ValueId in;
  std::optional<ValueId> router_in;  // If the router does not read `in`.
  Projection router;
  Routing routing;
  std::vector<Expert> experts;  // All of one size.
  Activation activation;
  ValueId out;

  // Set by fusion, as for a Linear.
  std::optional<Norm> norm;
  std::optional<ValueId> residual;

  // A rank may have only some of the router's experts, from this one on. The others add nothing.
  int first_expert = 0;
};

// The SiLU of a causal convolution of each of the first columns of `in` along the sequence. The
// last inputs are part of a row's state.
struct Convolve {
  static constexpr int kMaxTaps = 8;

  ValueId in;
  WeightId weight;  // [columns, taps], with the token's own tap last.
  std::optional<WeightId> bias;
  ValueId out;
};

// A linear recurrence. Each head has a matrix S, [key_dim, value_dim], in a row's state. For each
// token, step = clamp(softplus(a + step_bias)), S = exp(-exp(log_rate) * step) * S + k u^T, and the
// result is S^T q. Head h reads key head h / (heads / key_heads).
struct Scan {
  enum class Rule {
    selective,  // Mamba-2: u = step * v, and skip * v is added to the result.
    // Gated DeltaNet: k has unit length, q has length 1 / sqrt(key_dim), and u = sigmoid(b) *
    // (v - S^T k), with S after its decay.
    delta,
  };

  Rule rule;
  ValueId qkv;    // All queries, then all keys, then all values. The op may overwrite it.
  ValueId gates;  // It ends with each head's a, which for the delta rule follow each head's b.
  int heads;
  int key_heads;
  int key_dim;
  int value_dim;
  WeightId log_rate;
  WeightId step_bias;
  std::optional<WeightId> skip;
  float least_step = 0;
  float most_step = std::numeric_limits<float>::max();
  ValueId out;

  static constexpr float kLengthEpsilon = 1e-6F;  // Added to the squared length of q and of k.

  int qkv_width() const { return 2 * key_heads * key_dim + heads * value_dim; }
};

// One row for each output of the step.
struct SelectOutputs {
  ValueId in;
  ValueId out;
  Pool pool = Pool::last;
};

// For a token that has a feature: the feature's columns from `first` on, in place of `in` or added
// to it. Any other token keeps `in`.
struct Splice {
  ValueId in;
  int first;
  bool adds;
  ValueId out;
};

// Attends over all the features of the span's source. For each layer, a feature has all keys and
// then all values.
struct CrossAttention {
  ValueId in;  // The queries.
  int heads;
  int layer;
  int features;  // How many a source has.
  float scale;
  ValueId out;
};

// The next four are for encoders, whose tokens are patches and whose outputs are features.

// Each patch's row of its item's inputs. A leader's is zero.
struct Input {
  // With this, a row has a byte for each pixel, colour after colour. Otherwise it has floats.
  struct Pixels {
    std::array<float, 3> mean;
    std::array<float, 3> deviation;
  };

  std::optional<Pixels> pixels;
  ValueId out;

  size_t element_bytes() const { return pixels ? 1 : sizeof(float); }
};

// A square table of positions, stretched corner to corner over the patch's grid. With a `leader`,
// the table has a row before those, which a class token takes, and adds that vector to.
struct EmbedGrid {
  WeightId table;
  int side;
  std::optional<WeightId> leader;
  ValueId out;
};

// What a convolution with three taps and a stride of two reads. A row of `in` is two frames. For
// each channel, the result has the frame before them, which is zero at the start, and then those.
struct Unfold {
  ValueId in;
  ValueId out;
};

// For each output: `count` rows from its source on, side by side, or their mean.
struct Merge {
  ValueId in;
  int count;
  bool averages;
  ValueId out;
};

// The sum of the tensor ranks' `in`. Every rank gets the same bits.
struct Reduce {
  ValueId in;
  ValueId out;
  std::optional<ValueId> residual;
};

// The tensor ranks' `in`, side by side.
struct Gather {
  ValueId in;
  std::vector<Range> parts;  // Each rank's columns.
  ValueId out;

  int widest() const { return std::ranges::max(parts, {}, &Range::count).count; }
};

}  // namespace op

using Op = std::variant<op::Embed, op::Normalize, op::Add, op::Activate, op::Slice, op::Join,
                        op::Linear, op::HeadLinear, op::Attention, op::Mixture, op::Convolve,
                        op::Scan, op::SelectOutputs, op::Splice, op::CrossAttention, op::Input,
                        op::EmbedGrid, op::Unfold, op::Merge, op::Reduce, op::Gather>;

}  // namespace quire
