#include "models/tower.h"

#include <string>

#include "program/passes.h"

namespace quire::models {

Value Tower::embed_patches(const Scope& scope, int width, const std::vector<int64_t>& kernel,
                           const op::Input::Pixels& pixels, bool bias) {
  std::vector<int64_t> shape{width, 3};
  int inputs = 3;
  for (const int64_t extent : kernel) inputs *= static_cast<int>(shape.emplace_back(extent));
  Dense dense = scope.dense(width, inputs, bias);
  dense.weight = dense.weight.stored_as(shape);
  return linear(input(program(), inputs, pixels), {dense});
}

Value Tower::attend_both_ways(Value qkv, std::string_view heads_key, std::optional<RopeId> rope,
                              bool in_windows) {
  const CacheSpec heads = cache_for_heads(config(), heads_key, qkv.width() / 3);
  if (!cache_) cache_ = add_cache(program(), heads);
  return attend(qkv, {.heads = heads.heads,
                      .cache = *cache_,
                      .rope = rope,
                      .scale = inverse_root(heads.head_dim),
                      .causal = false,
                      .in_windows = in_windows});
}

Value Tower::activated(const Scope& scope, Value x, int outputs, std::string_view key) const {
  const Dense dense = widening(scope, x, outputs, true);
  if (config().find<std::string>(key) != "quick_gelu") return linear(x, {dense}, activation(key));
  x = linear(x, {dense});
  return gate(activate(x, Activation::times(1.702F)), kSigmoid, x);
}

Program Tower::features(Value result) {
  Program encoder = finish(result).program;
  encoder.pools = true;
  fuse(encoder);
  return encoder;
}

}  // namespace quire::models
