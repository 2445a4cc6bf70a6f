#pragma once

// The blocks that encoders of images and of sound share.

#include <optional>
#include <string_view>

#include "models/network.h"

namespace quire::models {

class Tower : public Network {
 public:
  // `config` is the encoder's own part of config.json.
  Tower(const Config& config, const Weights& weights, std::string_view defaults)
      : Network({config, weights}, defaults) {}

  // A convolution whose stride is its size, over a row of the input for each patch. `kernel` is its
  // shape after the channels.
  Value embed_patches(const Scope& scope, int width, const std::vector<int64_t>& kernel,
                      const op::Input::Pixels& pixels, bool bias);

  // Over all of an item, or over its windows. `qkv` has as many keys as queries.
  Value attend_both_ways(Value qkv, std::string_view heads_key, std::optional<RopeId> rope = {},
                         bool in_windows = false);

  // A layer with a bias, and then the activation that `key` names.
  Value activated(const Scope& scope, Value x, int outputs, std::string_view key) const;

  Program features(Value result);

 private:
  // No later step reads a layer's keys and values, so all layers take turns at one cache.
  std::optional<CacheId> cache_;
};

}  // namespace quire::models
