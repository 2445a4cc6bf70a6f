#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/scheduler_config.h"
#include "program/backend.h"
#include "serving/engine_options.h"
#include "serving/media/sight.h"
#include "serving/pooling_model.h"
#include "serving/replica.h"

namespace quire::serving {

class Reloader;

// All that an engine::Engine is made from, and what its callers need to know of the model.
struct LoadedModel {
  std::vector<Replica> replicas;      // With their caches allocated.
  engine::SchedulerConfig scheduler;  // `limits.context` is the longest request served.
  Program program;
  DType dtype;
  std::string_view cache_type;  // As --kv-cache-dtype has it.
  int vocab_size;
  std::vector<TokenId> eos_tokens;      // Those of config.json.
  uint64_t step_weight_bytes;           // The weights that every step reads.
  std::shared_ptr<Reloader> reloader;   // It may be null.
  std::optional<PoolingModel> pooling;  // Unset if it generates.
  Sight sight;

  // Of the first replica.
  Backend& backend() const { return *replicas.front().backend; }
  Executable& executable() const { return *replicas.front().executable; }
};

// Finds the model's folder or its GGUF file, downloading what is missing.
std::filesystem::path locate_model(const EngineOptions& options);

// Loads the model at `path`. Throws an Error that names the file or the option at fault.
// `interrupt` is called often while the weights load, from any thread, and may throw to give up.
LoadedModel load_model(const std::filesystem::path& path, const EngineOptions& options,
                       const std::function<void()>& interrupt = {});

}  // namespace quire::serving
