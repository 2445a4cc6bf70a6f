#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backends/select.h"
#include "base/minifloat.h"
#include "engine/scheduler_config.h"
#include "hub/resolve.h"
#include "program/lookup.h"
#include "program/ops.h"

namespace quire::serving {

// Whether the model gives vectors in place of text, and how. What is unset is the checkpoint's.
struct PoolingOptions {
  enum class Convert { automatic, none, embed, classify };

  std::optional<bool> pools;
  Convert convert = Convert::automatic;

  bool configured = false;          // Any of the rest was given, so the model must pool.
  std::optional<bool> for_classes;  // Whether it must be a classifier, or must not be.
  std::optional<Pool> pool;
  bool each_token = false;
  std::optional<bool> activates;
  std::optional<int> dimensions;
  float logit_mean = 0;  // A logit becomes (logit - mean) / sigma.
  float logit_sigma = 1;

  bool converts() const { return convert == Convert::embed || convert == Convert::classify; }
};

struct AdapterSource {
  std::string name;
  std::string path;    // A folder, or a name on the Hub.
  std::string parent;  // What to call its model. Empty takes the served name.
};

struct AdapterOptions {
  bool enabled = false;
  int slots = 1;  // The most in a step.
  int rank = 16;
  std::optional<int> most_kept;      // In host memory.
  std::vector<std::string> modules;  // The endings of those that may be adapted. Empty allows all.
  std::vector<AdapterSource> at_start;
};

struct SpeculationOptions {
  enum class Method { none, by_checkpoint, lookup, draft_model, eagle, eagle3, mtp };

  Method method = Method::none;
  std::optional<int> drafts;  // The most in a step, for one sequence.
  bool adapts = true;
  Lookup lookup;

  // Of a drafter that has a checkpoint of its own.
  std::string model;
  std::string revision;
  std::string quantization;
  std::optional<int> context;
};

struct VisionOptions {
  // The most in a prompt. With none of either, the encoder is not loaded.
  int images = 999;
  int videos = 999;
  bool text_only = false;
  std::string processor_changes;  // A JSON object.

  bool is_wanted() const { return !text_only && (images > 0 || videos > 0); }
};

// There is a rank for each part of each replica, and the nodes have equal shares of them in order.
struct ParallelOptions {
  Partition partition;
  int replicas = 1;

  int nodes = 1;
  int node = 0;  // The first has the front.
  std::string front_host = "127.0.0.1";
  uint16_t front_port = 29501;

  std::chrono::seconds step_limit{300};

  // Both are for this node's ranks, and may be empty.
  std::vector<int> gpus;
  std::vector<std::vector<int>> processors;
  bool binds = true;  // Whether a rank is kept to cores of its own, or near its GPU.

  int ranks() const { return replicas * partition.ranks(); }
  int ranks_on_node() const { return ranks() / nodes; }
  // A process can only choose its GPU before it starts CUDA, which the caller's may have done.
  bool needs_processes() const { return ranks() > 1 || (!gpus.empty() && gpus.front() != 0); }
};

// Which model to run, and within what limits. What is unset is chosen for the model and device.
struct EngineOptions {
  hub::ModelReference model;
  std::string config_overrides;  // A JSON object whose members replace those of config.json.
  std::string config_source;     // A folder or a Hub name, whose config.json is taken instead.
  bool random_weights = false;
  bool needs_gguf = false;  // Even if the model has other weights too.
  std::optional<DType> dtype;
  // The checkpoint's method, by name. With fp8 or int8, a plain checkpoint is converted.
  std::string quantization;
  // Unset: as the checkpoint asks. A plain type must be the model's own.
  std::optional<std::variant<DType, Fp8>> cache_type;
  PoolingOptions pooling;
  AdapterOptions adapters;
  SpeculationOptions speculation;
  VisionOptions vision;

  Device device = Device::automatic;
  cpu::Options cpu;
  bool graphs = true;
  bool batch_invariant = false;
  ParallelOptions parallel;

  std::optional<int> max_context;       // Unset: the model's own limit, or the longest that fits.
  bool allow_long_context = false;      // Let `max_context` exceed the model's limit.
  std::optional<double> memory_share;   // Of the device, for weights, activations and cache.
  std::optional<uint64_t> cache_bytes;  // Wins over `memory_share`.
  std::optional<int> cache_pages;       // Wins over both.
  std::optional<int> page_size;
  std::optional<uint64_t> host_cache_bytes;   // For a replica's evicted pages.
  std::optional<uint64_t> host_weight_bytes;  // For each GPU's weights.

  std::optional<int> max_sequences;  // In a step.
  std::optional<int> max_step_tokens;
  int max_chunk = 0;
  engine::Policy policy = engine::Policy::first_come;
  bool prefix_caching = true;
  bool chunked_prefill = true;
  std::optional<bool> overlap_steps;  // Unset: on for an accelerator.
};

}  // namespace quire::serving
