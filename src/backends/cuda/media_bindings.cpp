// As bindings.cpp, for the ops of encoders and those that read their features.

#include "backends/cuda/forward.h"

namespace quire::cuda {

Forward::Launch Forward::bind(const op::Splice& op, Weights& /*weights*/) {
  return [this, op](Extent extent, const Shape&) {
    splice(queue_, extent, state_, op, features_.memory(), buffer(op.in), buffer(op.out));
  };
}

Forward::Launch Forward::bind(const op::CrossAttention& op, Weights& /*weights*/) {
  AttentionArgs args{.heads = op.heads,
                     .key_heads = op.heads,
                     .head_dim = program_[op.in].width / op.heads,
                     .scale = op.scale,
                     .qkv = buffer(op.in),
                     .out = buffer(op.out),
                     .stores = false,
                     .causal = false};
  features_.locate(op.layer, args);
  return [this, args](Extent, const Shape& shape) {
    attention_.attend(args, features_.across(state_), shape);
  };
}

Forward::Launch Forward::bind(const op::Input& op, Weights& /*weights*/) {
  const size_t row_bytes = program_[op.out].width * op.element_bytes();
  pass_ = {arena_.allocate(limits_.tokens * row_bytes, kActivations),
           arena_.allocate<Patch>(limits_.tokens, kActivations),
           arena_.allocate<int32_t>(limits_.outputs, kActivations),
           arena_.allocate<int32_t>(limits_.outputs, kActivations)};
  return [this, op](Extent extent, const Shape&) {
    read_inputs(queue_, extent, pass_, op, buffer(op.out));
  };
}

Forward::Launch Forward::bind(const op::EmbedGrid& op, Weights& weights) {
  return [this, op, table = weights.tensor(op.table), leader = weights.tensor(op.leader)](
             Extent extent, const Shape&) {
    embed_grid(queue_, extent, pass_, op, table, leader, buffer(op.out));
  };
}

Forward::Launch Forward::bind(const op::Unfold& op, Weights& /*weights*/) {
  return [this, op](Extent extent, const Shape&) {
    unfold(queue_, extent, state_, buffer(op.in), buffer(op.out));
  };
}

Forward::Launch Forward::bind(const op::Merge& op, Weights& /*weights*/) {
  return [this, op](Extent extent, const Shape&) {
    merge(queue_, extent, pass_, op, buffer(op.in), buffer(op.out));
  };
}

}  // namespace quire::cuda
