#pragma once

// A model as data: a flat list of coarse ops over a number of tokens that is known only per step.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/ids.h"

namespace quire {

enum class ValueId : int32_t {};
enum class WeightId : int32_t {};
enum class CacheId : int32_t {};
enum class RopeId : int32_t {};

// An activation: a matrix with one row for each token of the step, or for each output of it.
// Its precision is the back end's choice.
struct ValueSpec {
  enum class Rows { tokens, outputs };

  Rows rows;
  int width;

  bool operator==(const ValueSpec&) const = default;
};

// A tensor of the checkpoint, row-major. A vector is one row.
struct WeightSpec {
  enum class Role { matrix, scale, bias };
  enum class Shard { replicated, rows, columns };  // How ranks would divide it.

  std::string name;
  Role role;
  int rows;
  int columns;
  Shard shard = Shard::replicated;
};

// What one layer keeps for each token: a key and a value for each head. The layout within a page
// is the back end's choice.
struct CacheSpec {
  int heads;
  int head_dim;
};

// Rotary positions. With n frequencies, elements i and i + n of a head turn through the angle
// `float(position) * frequencies[i]`, a product in fp32, and are then multiplied by `scale`.
// Elements from 2n on are left as they are.
struct RopeSpec {
  std::vector<float> frequencies;
  float scale = 1;

  bool operator==(const RopeSpec&) const = default;
};

// x / sqrt(mean(x^2) + epsilon) * scale
struct Norm {
  WeightId scale;
  float epsilon;
};

enum class Activation { silu };

namespace op {

// The row of `table` for each token.
struct Embed {
  WeightId table;
  ValueId out;
};

struct RmsNorm {
  ValueId in;
  Norm norm;
  ValueId out;
};

struct Add {
  ValueId left;
  ValueId right;
  ValueId out;
};

struct Projection {
  WeightId weight;  // [outputs, inputs]
  std::optional<WeightId> bias;
};

// in * weight^T + bias, with the results of the projections side by side.
struct Linear {
  ValueId in;
  std::vector<Projection> projections;
  // If set, there are two projections of one size, and the result is gate(first) * second.
  std::optional<Activation> gate;
  ValueId out;

  // Set by fusion.
  std::optional<Norm> norm;         // Applied to `in` first.
  std::optional<ValueId> residual;  // Added to the result. It may share memory with `out`.
};

// Causal attention. Normalises and rotates each query and key, stores the keys and values at
// their positions in the cache, and attends over all that the sequence has stored up to there.
// Query head h reads key head h / (heads / cache.heads).
struct Attention {
  ValueId qkv;  // All queries, then all keys, then all values. The op may overwrite it.
  int heads;
  CacheId cache;
  std::optional<Norm> query_norm;  // Per head, before rotation.
  std::optional<Norm> key_norm;
  std::optional<RopeId> rope;
  float scale;  // Of the scores.
  ValueId out;
};

// Keeps the rows of the tokens that are outputs of the step.
struct SelectOutputs {
  ValueId in;
  ValueId out;
};

}  // namespace op

using Op =
    std::variant<op::Embed, op::RmsNorm, op::Add, op::Linear, op::Attention, op::SelectOutputs>;

// Each value is written by one op, before any op reads it. Ops may share a weight, as tied
// embeddings do, and a back end then stores it once.
struct Program {
  std::vector<Op> ops;
  std::vector<ValueSpec> values;
  std::vector<WeightSpec> weights;
  std::vector<CacheSpec> caches;
  std::vector<RopeSpec> ropes;
  ValueId logits{};  // One row for each output, written by a Linear and kept in fp32.

  const ValueSpec& operator[](ValueId id) const { return values[raw(id)]; }
  const WeightSpec& operator[](WeightId id) const { return weights[raw(id)]; }
  const CacheSpec& operator[](CacheId id) const { return caches[raw(id)]; }
  const RopeSpec& operator[](RopeId id) const { return ropes[raw(id)]; }

  int vocab_size() const { return (*this)[logits].width; }
};

std::vector<ValueId*> input_slots(Op& op);
std::vector<ValueId> inputs_of(Op op);
ValueId output_of(const Op& op);

}  // namespace quire
