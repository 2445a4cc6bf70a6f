#pragma once

#include <memory>
#include <optional>
#include <string>

#include "models/model.h"
#include "serving/engine_options.h"

namespace quire::serving {

// What the checkpoint and the options together say of quantization.
struct QuantizationPlan {
  // Throws an Error if they disagree, or if the checkpoint's is not supported.
  QuantizationPlan(const models::Config& config, const EngineOptions& options);

  std::unique_ptr<models::Weights> convert(std::unique_ptr<models::Weights> weights) const;

  models::QuantizationSettings stored;
  std::optional<Code> conversion;
  std::optional<Fp8> cache;
};

// A checkpoint's wish for a cache in fp8 must not keep it from loading. It is followed only for the
// heads that every back end can keep so.
void keep_unusual_caches_plain(Program& program);

// For the log: "296.9 MiB as bfloat16, 219.8 MiB as int4 in groups of 128".
std::string describe_weights(const Program& program, DType dtype);

// As --kv-cache-dtype has it.
std::string_view cache_type_name(const Program& program);

}  // namespace quire::serving
