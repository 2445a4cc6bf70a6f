#pragma once

// A model as data: a flat list of coarse ops over a number of tokens that is known only per step.

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "base/ids.h"
#include "program/ops.h"
#include "program/weight.h"

namespace quire {

// An activation: a matrix with one row for each token of the step, or for each output of it.
// Its precision is the back end's choice.
struct ValueSpec {
  enum class Rows { tokens, outputs };

  Rows rows;
  int width;

  bool operator==(const ValueSpec&) const = default;
};

// What one layer keeps for each token: a key and a value for each head. The layout within a page
// is the back end's choice.
struct CacheSpec {
  int heads;
  int head_dim;
  int window = 0;  // Unless 0, a token sees only this many positions, its own among them.
  // Unless 0, a key's last `latent` elements are its value, and a key norm covers only those.
  int latent = 0;
  std::optional<CacheQuantization> quantization;
  bool kept_whole = false;  // Pages that have left the window are not given up.

  bool operator==(const CacheSpec&) const = default;

  size_t element_bytes(DType plain) const { return quantization ? 1 : size_of(plain); }
  int kept_window() const { return kept_whole ? 0 : window; }
  int value_dim() const { return latent > 0 ? latent : head_dim; }
};

// The first position that a token sees.
constexpr int first_visible(int position, int window) {
  return window > 0 && position >= window ? position - window + 1 : 0;
}

// `count_earlier(token)` is how often that token occurs before `position`.
template <typename Count>
constexpr int row_in_table(const op::Embed& op, int rows, TokenId token, int position,
                           int second_segment, const Count& count_earlier) {
  if (op.by == op::Embed::By::token)
    return op.may_lack_token && raw(token) >= rows ? 0 : raw(token);
  if (op.by == op::Embed::By::segment) return position >= second_segment && rows > 1 ? 1 : 0;
  if (!op.padding) return position;
  return token == *op.padding ? 0 : 1 + position - count_earlier(*op.padding);
}

// Rotary positions. With n frequencies, elements i and i + n of a head turn through the angle
// `float(position) * frequencies[i]`, a product in fp32, and are then multiplied by `scale`.
// Elements from 2n on are left as they are.
struct RopeSpec {
  std::vector<float> frequencies;
  float scale = 1;
  // If set, for each frequency: which of a token's three coordinates stands in for its position.
  std::vector<uint8_t> axes;

  bool operator==(const RopeSpec&) const = default;
};

// A second, small network in a program, which guesses the model's next tokens. Its likeliest token
// is the draft. It has no recurrent state.
struct Drafter {
  // A head takes the model's features at a position, with the token after it. For each further
  // draft, its own output stands in for the features.
  struct Head {
    ValueId features;  // For each token. One of the model's ops writes it.
    ValueId carried;   // For each output.
  };

  size_t first_op = 0;  // It has all the ops from here on.
  ValueId logits{};
  std::vector<TokenId> vocabulary;  // The token of each logit. Empty if they are the model's.
  std::optional<Head> head;         // Otherwise it is a model that reads only tokens.
};

// Each value is written by one op, before any op reads it. Ops may share a weight, as tied
// embeddings do, and a back end then stores it once.
struct Program {
  std::vector<Op> ops;
  std::vector<ValueSpec> values;
  std::vector<WeightSpec> weights;
  std::vector<CacheSpec> caches;
  std::vector<RopeSpec> ropes;
  ValueId result{};  // One row for each output.
  // If so, the result goes to the host. Otherwise it is logits, which a Linear writes.
  bool pools = false;
  std::optional<Drafter> drafter;
  // Turns media into features, which are its result. It is fused, and its weights are in the
  // model's checkpoint.
  std::shared_ptr<const Program> encoder;
  // In a pipeline: the values that come from the stage before, and those that go to the next. All
  // have a row for each token. A stage that hands any on has no result.
  std::vector<ValueId> taken_over;
  std::vector<ValueId> handed_on;

  const ValueSpec& operator[](ValueId id) const { return values[raw(id)]; }
  const WeightSpec& operator[](WeightId id) const { return weights[raw(id)]; }
  const CacheSpec& operator[](CacheId id) const { return caches[raw(id)]; }
  const RopeSpec& operator[](RopeId id) const { return ropes[raw(id)]; }

  int vocab_size() const;
  std::vector<WeightSpec> all_weights() const;  // Its own, and then its encoder's.

  size_t model_ops() const { return drafter ? drafter->first_op : ops.size(); }
  // How many of its logits a drafter chooses from. A draft model may have more than the model.
  int draft_choices() const { return std::min(vocab_size(), (*this)[drafter->logits].width); }
  bool has_result() const { return handed_on.empty(); }
  bool is_result(ValueId id) const {
    return (has_result() && id == result) || (drafter && id == drafter->logits);
  }
  // Whether it is kept in fp32: a result that a Linear writes, whole or in each rank's part.
  bool is_wide(ValueId id) const;
  // The values that need memory of their own: those that outlast the ops, and wide ones.
  std::vector<ValueId> exports() const;

  // Whether a prompt must be a single span, which no chunk and no cache hit may split.
  bool needs_whole_prompts() const;
  bool is_recurrent() const;
  // Whether every sequence must have a source to attend over.
  bool needs_source() const { return !all<op::CrossAttention>().empty(); }

  template <typename Kind>
  std::vector<const Kind*> all() const {
    std::vector<const Kind*> found;
    for (const Op& op : ops) {
      if (const auto* one = std::get_if<Kind>(&op)) found.push_back(one);
    }
    return found;
  }
};

std::vector<ValueId*> input_slots(Op& op);
std::vector<ValueId> inputs_of(const Op& op);
ValueId output_of(const Op& op);

}  // namespace quire
