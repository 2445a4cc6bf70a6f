#pragma once

// Programs of one kind of op, with no residual and a norm after it: a small error in it still
// shows.

#include <cmath>
#include <functional>
#include <string>

#include "program/builder.h"
#include "program/passes.h"

namespace quire::test {

inline Dense test_layer(const Scope& scope, int outputs, int inputs, bool bias = false) {
  return scope.dense(outputs, inputs, bias);
}

inline Program around(int width, const std::function<Value(const Scope&, Value)>& body) {
  constexpr int kVocabulary = 509;
  Program program;
  const Scope root(program);
  const Value y = body(root, embed(program, (root / "table").embedding(kVocabulary, width)));
  const Value normed = normalize(select_outputs(y), (root / "norm").norm(y.width(), 1e-12F));
  program.result = linear(normed, {test_layer(root / "head", kVocabulary, y.width())}).id;
  fuse(program);
  return program;
}

struct Heads {
  int queries;
  int keys;
  int size;
  int rotated_pairs = size / 2;
  int window = 0;
  int latent = 0;
  bool has_extras = false;    // A cap, sinks and a norm on the values.
  bool is_shared = false;     // A second op reads the cache.
  bool is_projected = false;  // A product takes the result.
};

inline Program bare_attention(Heads heads) {
  return around(40, [&](const Scope& root, Value x) {
    RopeSpec rope;
    for (int i = 0; i < heads.rotated_pairs; ++i) rope.frequencies.push_back(std::pow(0.85F, i));
    const auto project = [&](const char* name, int count) {
      return linear(x, {test_layer(root / name, count * heads.size, x.width())});
    };
    const CacheSpec cache{heads.keys, heads.size, heads.window, heads.latent};
    op::Attention op{.heads = heads.queries,
                     .cache = add_cache(root.program(), cache),
                     .key_norm = (root / "key_norm").norm(cache.value_dim(), 1e-6F),
                     .rope = add_rope(root.program(), rope),
                     .scale = 1 / std::sqrt(static_cast<float>(heads.size))};
    if (heads.latent > 0) {
      op.latent = project("latent", 1).id;
      return attend(project("queries", heads.queries), op);
    }
    op.query_norm = (root / "query_norm").norm(heads.size, 1e-6F);
    if (heads.has_extras) {
      op.value_epsilon = 1e-6F;
      op.cap = 1.5F;
      op.sinks = (root / "sinks").vector(heads.queries);
    }
    const Value mixed = attend(project("qkv", heads.queries + 2 * heads.keys), op);
    if (heads.is_projected) return linear(mixed, {test_layer(root / "out", 56, mixed.width())});
    op.stores = false;
    return heads.is_shared ? mixed + attend(project("queries", heads.queries), op) : mixed;
  });
}

// The router reads exact values, so that rounding changes no choice.
inline Program bare_mixture(int experts, Routing routing, Activation activation, bool biases,
                            int width = 72, int size = 44) {
  return around(width, [&](const Scope& root, Value x) {
    Program& program = root.program();
    if (routing.sigmoid) routing.choice_bias = (root / "choice_bias").vector(experts);
    if (biases) routing.expert_scales = (root / "scales").vector(experts, WeightSpec::Role::scale);
    op::Mixture op{.router_in = x.id,
                   .router = declare(program, test_layer(root / "router", experts, width, biases)),
                   .routing = routing,
                   .activation = activation};
    for (const Scope& expert : root.numbered(experts)) {
      op.experts.push_back({declare(program, test_layer(expert / "gate", size, width, biases)),
                            declare(program, test_layer(expert / "up", size, width, biases)),
                            declare(program, test_layer(expert / "down", width, size, biases))});
    }
    return x + mix(normalize(x, (root / "first_norm").norm(width, 1e-6F)), op);
  });
}

inline Program bare_scan(op::Scan::Rule rule, int key_dim, int value_dim, int taps = 4) {
  return around(40, [&](const Scope& root, Value x) {
    constexpr int kHeads = 6;
    const bool delta = rule == op::Scan::Rule::delta;
    op::Scan op{.rule = rule,
                .heads = kHeads,
                .key_heads = 2,
                .key_dim = key_dim,
                .value_dim = value_dim,
                .log_rate = (root / "rate").vector(kHeads),
                .step_bias = (root / "step_bias").vector(kHeads),
                .most_step = delta ? 0.02F : 0.05F};  // For a memory longer than a chunk.
    if (!delta) op.skip = (root / "skip").vector(kHeads);
    const Value in = linear(x, {test_layer(root / "in", op.qkv_width() + 2 * kHeads, x.width())},
                            Activation::times(6));
    op.gates = in.id;
    return scan(convolve(in, (root / "conv").convolution(op.qkv_width(), taps, !delta)), op);
  });
}

// The ops that treat each row alone, in the forms that Llama does not have.
inline Program rowwise_ops(Activation activation) {
  return around(52, [&](const Scope& root, Value x) {
    x = normalize(x, (root / "layer_norm").layer_norm(52, 1e-5F));
    Value h = gated_linear(normalize(x, (root / "offset").norm(52, 1e-6F, 0.25F)), activation,
                           test_layer(root / "gate", 96, 52), test_layer(root / "up", 96, 52));
    h = normalize(h, (root / "groups").norm(24, 1e-2F), 4);
    h = head_linear(h, {(root / "a").table(16, 40), (root / "b").table(16, 40)}, 8);
    h = gate(slice(x, 3, 1), kSigmoid, h);
    x += linear(h, {test_layer(root / "down", 52, 48, true)}, Activation::times(0.7F));
    h = linear(x, {test_layer(root / "plain", 52, 52, true)}, activation);
    return x + normalize(h, (root / "after").norm(52, 1e-6F));
  });
}

}  // namespace quire::test
