#include "cli/engine_flags.h"

#include <algorithm>
#include <array>
#include <climits>
#include <sstream>

#include "base/affinity.h"
#include "base/log.h"
#include "base/strings.h"
#include "cli/adapter_flags.h"
#include "cli/flags/json_words.h"
#include "cli/flags/values.h"
#include "cli/media_flags.h"
#include "cli/parallel_flags.h"
#include "cli/pooling_flags.h"

namespace quire::cli {
namespace {

Value context_length(std::optional<int>& target) {
  return word("SIZE|auto", "auto", [&target](const std::string& given) {
    if (lower_case(given) == "auto" || given == "-1") return;
    target = static_cast<int>(parse_size(given, 1, INT_MAX));
  });
}

// To vLLM, "true" means the token that the environment supplies.
Value hub_token(std::string& target) {
  return word("TOKEN", "", [&target](const std::string& given) {
    if (lower_case(given) != "true") target = given;
  });
}

Value quantization_method(std::string& target) {
  const Words names{"none",        "fp8",        "int8",
                    "awq",         "awq_marlin", "gptq",
                    "gptq_marlin", "moe_wna16",  "compressed-tensors",
                    "fbgemm_fp8",  "modelopt",   "modelopt_fp4",
                    "mxfp4",       "gguf"};
  Value value = one_of(names, "none",
                       [&target, names](size_t index) { target = index > 0 ? names[index] : ""; });
  value.placeholder = "METHOD";
  return value;
}

Value load_format(serving::EngineOptions& engine) {
  const Words names{"auto", "safetensors", "pt", "gguf", "dummy"};
  return one_of(names, "auto", [&engine, names](size_t index) {
    engine.needs_gguf = names[index] == "gguf";
    engine.random_weights = names[index] == "dummy";
  });
}

Value share(std::optional<double>& target) {
  return word("SHARE", "", [&target](const std::string& given) {
    target = parse_number(given);
    if (*target <= 0 || *target > 1) throw Error("must be above 0 and at most 1");
  });
}

Value gibibytes(std::optional<uint64_t>& target) {
  return word("GIB", "", [&target](const std::string& given) {
    const double amount = parse_number(given);
    if (amount < 0 || amount > 1e6) throw Error("must be a number of GiB");
    if (amount > 0) target = static_cast<uint64_t>(amount * 0x1p30);
  });
}

// "0-7,16-23"
std::vector<int> parse_cores(const std::string& list) {
  std::vector<int> cores;
  std::istringstream ranges(list);
  for (std::string range; std::getline(ranges, range, ',');) {
    const size_t dash = range.find('-');
    const int64_t first = parse_integer(range.substr(0, dash), 0, kMaxProcessors - 1);
    const int64_t last = parse_integer(range.substr(dash + 1), first, kMaxProcessors - 1);
    for (int64_t core = first; core <= last; ++core) {
      if (std::ranges::count(cores, core) == 0) cores.push_back(static_cast<int>(core));
    }
  }
  return cores;
}

// A bar separates the lists of ranks.
Value core_lists(serving::ParallelOptions& target) {
  return word("CORES", "auto", [&target](const std::string& given) {
    if (given == "nobind" || given == "all") target.binds = false;
    if (given == "auto" || given == "nobind" || given == "all") return;
    std::istringstream lists(given);
    for (std::string list; std::getline(lists, list, '|');)
      target.processors.push_back(parse_cores(list));
  });
}

Value log_level() {
  using enum log::Level;
  return one_of({"debug", "info", "warning", "error", "critical"}, "info", [](size_t index) {
    log::set_level(std::array{debug, info, warning, error, error}.at(index));
  });
}

// The whole process stays on them, and not only the threads that compute.
void confine_to_cores(serving::EngineOptions& engine) {
  std::vector<std::vector<int>>& lists = engine.parallel.processors;
  const size_t ranks = engine.parallel.ranks_on_node();
  if (lists.size() < ranks) {
    throw UsageError(
        "VLLM_CPU_OMP_THREADS_BIND needs a list for each of this node's {} ranks, with | between "
        "them",
        ranks);
  }
  std::vector<int> cores;
  for (const std::vector<int>& list : std::span(lists).first(ranks)) append(cores, list);
  if (cores.empty()) return;
  engine.cpu.processors = lists.front();
  const std::vector<int> granted = confine_to(cores) ? allowed_processors() : std::vector<int>();
  for (const int core : cores) {
    if (std::ranges::binary_search(granted, core)) continue;
    throw UsageError("VLLM_CPU_OMP_THREADS_BIND names core {}, which this process cannot run on",
                     core);
  }
}

FlagGroup other_vllm_flags() {
  return {"Other engine flags of vLLM",
          {
              {"--all2all-backend", ignored(Shape::word)},
              {"--attention-backend", ignored(Shape::word)},
              {"--code-revision", ignored(Shape::word)},
              {"--compilation-config -cc", ignored(Shape::json)},
              {"--cudagraph-capture-sizes", ignored(Shape::words)},
              {"--disable-cascade-attn", ignored(Shape::toggle)},
              {"--disable-custom-all-reduce", ignored(Shape::toggle)},
              {"--distributed-executor-backend", ignored(Shape::word)},
              {"--guided-decoding-backend", ignored(Shape::word)},
              {"--max-num-partial-prefills", ignored(Shape::word)},
              {"--max-seq-len-to-capture", ignored(Shape::word)},
              {"--mm-encoder-attn-backend", ignored(Shape::word)},
              {"--mm-encoder-tp-mode", ignored(Shape::word)},
              {"--mm-processor-cache-type", ignored(Shape::word)},
              {"--num-scheduler-steps", ignored(Shape::word)},
              {"--optimization-level -O", ignored(Shape::json)},
              {"--prefix-caching-hash-algo", ignored(Shape::word)},
              {"--skip-mm-profiling", ignored(Shape::toggle)},
              {"--stream-interval", ignored(Shape::word)},
              {"--swap-space", ignored(Shape::word)},
              {"--trust-remote-code", ignored(Shape::toggle)},
              {"--use-tqdm-on-load", ignored(Shape::toggle)},

              {"--config-format", missing(Shape::word, {"auto", "hf"})},
              {"--data-parallel-address -dpa", missing(Shape::word)},
              {"--data-parallel-rank -dpn", missing(Shape::word)},
              {"--data-parallel-size-local -dpl", missing(Shape::word)},
              {"--data-parallel-start-rank -dpr", missing(Shape::word)},
              {"--decode-context-parallel-size -dcp", missing(Shape::word, {"1"})},
              {"--enable-eplb", missing(Shape::toggle)},
              {"--kv-offloading-backend", missing(Shape::word, {"native"})},
              {"--disable-sliding-window", missing(Shape::toggle)},
              {"--model-impl", missing(Shape::word, {"auto", "vllm"})},
              {"--calculate-kv-scales", missing(Shape::toggle)},
              {"--tokenizer-mode", missing(Shape::word, {"auto", "hf"})},
              {"--tokenizer-revision", missing(Shape::word)},
          }};
}

}  // namespace

void EngineFlags::add_to(FlagTable& table) {
  table.insert(table.end(),
               {model_group(), pooling_flags(options_.engine.pooling), media_flags(options_),
                adapter_flags(options_.engine.adapters), speculation_.group(), device_group(),
                parallel_flags(options_.engine.parallel), transfer_.group(), scheduling_group(),
                environment_group(), other_vllm_flags()});
}

FlagGroup EngineFlags::model_group() {
  serving::EngineOptions& engine = options_.engine;
  return {
      "Model",
      {
          {kModelFlag, any_text(engine.model.name, "MODEL"),
           "A folder, a GGUF file, or a name on the Hugging Face Hub. It can also be given without "
           "the flag."},
          {kConfigFlag, any_text(config_file_, "FILE"),
           "A YAML file of flags. The command line wins over it."},
          {"--revision", any_text(engine.model.revision, "REVISION"),
           "A branch, a tag, a commit or refs/pr/N."},
          {"--download-dir",
           word("FOLDER", "", [&engine](const std::string& given) { engine.model.cache = given; }),
           "Takes the place of the Hugging Face cache."},
          {"--hf-token", secret(hub_token(engine.model.token)),
           "For a private or gated model. Wins over HF_TOKEN and the token file."},
          {"--tokenizer", any_text(options_.tokenizer, "MODEL"),
           "Take the tokenizer from another model."},
          {"--skip-tokenizer-init", toggle(options_.skip_tokenizer),
           "Load no tokenizer. Prompts and results are token ids."},
          {"--quantization -q", quantization_method(engine.quantization),
           "With fp8 or int8, a plain checkpoint is converted as it loads. A quantized one needs "
           "no flag, and must match it."},
          {"--load-format", load_format(engine),
           "With dummy, the weights are random and only config.json is needed. gguf takes a GGUF "
           "file. The others all read safetensors, or else pytorch_model.bin, or else GGUF."},
          {"--dtype",
           choice(engine.dtype, {{"auto", std::nullopt},
                                 {"bfloat16", DType::bf16},
                                 {"float16", DType::f16},
                                 {"half", DType::f16},
                                 {"float32", DType::f32},
                                 {"float", DType::f32}}),
           "Of weights and cache. auto takes the model's, and lowers float32 to bfloat16, or to "
           "float16 for a model that pools on a GPU."},
          {"--max-model-len", context_length(engine.max_context),
           "The most tokens of prompt plus output. auto or -1 takes the model's limit, or the "
           "longest that fits."},
          {"--hf-config-path", any_text(engine.config_source, "MODEL"),
           "Take config.json from another model, also in place of a GGUF file's metadata."},
          {"--hf-overrides", json_object(engine.config_overrides),
           "Members that replace those of config.json."},
          {"--rope-scaling", json_object(rope_scaling_), "Short for --hf-overrides.rope_scaling."},
          {"--seed", integer(options_.seed, 0),
           "Seeds the requests that bring no seed of their own."},
      }};
}

FlagGroup EngineFlags::device_group() {
  serving::EngineOptions& engine = options_.engine;
  return {
      "Device and memory",
      {
          {"--device",
           choice(engine.device,
                  {{"auto", Device::automatic}, {"cpu", Device::cpu}, {"cuda", Device::cuda}}),
           "auto takes an NVIDIA GPU if there is one."},
          {"--gpu-memory-utilization", share(engine.memory_share),
           "The share of the device's memory for weights, activations and cache: 0.92 on a GPU, "
           "0.5 on the CPU."},
          {"--kv-cache-memory-bytes", size(engine.cache_bytes, 1),
           "The size of the cache. Wins over the share."},
          {"--num-gpu-blocks-override", integer(engine.cache_pages, 1),
           "The size of the cache in blocks, on any device. Wins over both."},
          {"--kv-cache-dtype",
           choice(engine.cache_type, {{"auto", std::nullopt},
                                      {"bfloat16", DType::bf16},
                                      {"float16", DType::f16},
                                      {"fp8", Fp8::e4m3},
                                      {"fp8_e4m3", Fp8::e4m3},
                                      {"fp8_e5m2", Fp8::e5m2}}),
           "In fp8 the cache holds twice the tokens. With auto it is in fp8 if the checkpoint asks "
           "for that. A type of 16 bits must be the one that the model runs in."},
          {"--block-size", integer(engine.page_size, 1),
           "Tokens in a block of the cache. The device chooses by default."},
          {"--kv-offloading-size", gibibytes(engine.host_cache_bytes),
           "Host memory for blocks that are evicted from the cache, over all the ranks of a "
           "replica."},
          {"--cpu-offload-gb", gibibytes(engine.host_weight_bytes),
           "Keep up to this much of each GPU's weights in host memory."},
          {"--enforce-eager", inverse_toggle(engine.graphs), "Use no CUDA graphs."},
          {"--batch-invariant", toggle(engine.batch_invariant),
           "Make answers independent of the batch, to the last bit. On the CPU they always are. A "
           "GPU must be an H100 or another Hopper.",
           "VLLM_BATCH_INVARIANT"},
          {"--threads", integer(engine.cpu.threads, 0),
           "CPU threads. 0 takes one for each core that the process may use."},
          {"--cpu-isa",
           choice(engine.cpu.instruction_set, {{"auto", ""},
                                               {"avx512-bf16", "avx512-bf16"},
                                               {"avx512-vnni", "avx512-vnni"},
                                               {"avx512", "avx512"},
                                               {"avx2", "avx2"},
                                               {"neon-bf16", "neon-bf16"},
                                               {"neon", "neon"},
                                               {"portable", "portable"}}),
           "The CPU kernels. auto takes the fastest that the processor can run."},
      }};
}

FlagGroup EngineFlags::scheduling_group() {
  serving::EngineOptions& engine = options_.engine;
  return {"Scheduling",
          {
              {"--max-num-seqs", integer(engine.max_sequences, 1),
               "The most sequences in a step. The default depends on the device."},
              {"--max-num-batched-tokens", size(engine.max_step_tokens, 1),
               "The most tokens in a step. The default depends on the device."},
              {"--long-prefill-token-threshold", integer(engine.max_chunk, 0),
               "The most tokens of one prompt in a step. 0 sets no limit."},
              {"--scheduling-policy",
               choice(engine.policy, {{"fcfs", engine::Policy::first_come},
                                      {"priority", engine::Policy::priority}}),
               "Serve requests in the order of their arrival, or of their priority."},
              {"--enable-prefix-caching", toggle(engine.prefix_caching),
               "Reuse the cache of a prefix that was seen before."},
              {"--enable-chunked-prefill", toggle(engine.chunked_prefill),
               "Spread a long prompt over several steps."},
              {"--async-scheduling", toggle(engine.overlap_steps),
               "Plan a step while the last one runs. On by default on a GPU."},
          }};
}

FlagGroup EngineFlags::environment_group() {
  return {
      "Environment",
      {
          {"", toggle(options_.engine.allow_long_context),
           "If 1, --max-model-len may exceed the model's limit.", "VLLM_ALLOW_LONG_MAX_MODEL_LEN"},
          {"", gibibytes(cpu_cache_bytes_),
           "The size of the cache on the CPU, unless a flag sets it.", "VLLM_CPU_KVCACHE_SPACE"},
          {"", core_lists(options_.engine.parallel),
           "With the CPU as the device, the cores to run on, such as 0-15,32-47. Each gets a "
           "thread, which stays on it. Ranks have a list each, with a bar between them.",
           "VLLM_CPU_OMP_THREADS_BIND"},
          {"", any_text(default_model_, "MODEL"), "The model to take if none is named.",
           "QUIRE_DEFAULT_MODEL"},
          {"", log_level(), "The least that is logged.", "VLLM_LOGGING_LEVEL"},
      }};
}

void EngineFlags::finish(const Words& served_names, bool is_headless) {
  serving::EngineOptions& engine = options_.engine;
  if (engine.model.name.empty()) engine.model.name = default_model_;
  if (engine.model.name.empty()) {
    throw UsageError(
        "name a model, a folder or OWNER/NAME on the Hugging Face Hub, before the flags");
  }
  check_adapter_flags(engine.adapters,
                      served_names.empty() ? Words{engine.model.name} : served_names);
  engine.speculation = speculation_.options(engine.model.name);
  check_parallel_flags(engine, is_headless);
  transfer_.finish(options_);
  if (!rope_scaling_.empty() && rope_scaling_ != "{}") {
    engine.config_overrides =
        set_json_member(engine.config_overrides, "rope_scaling", rope_scaling_);
  }
  if (engine.device == Device::cpu || (engine.device == Device::automatic && !has_nvidia_gpu())) {
    if (!engine.cache_bytes) engine.cache_bytes = cpu_cache_bytes_;
    if (!engine.parallel.gpus.empty())
      throw UsageError("--device-ids names GPUs, but the device is the CPU");
    if (!engine.parallel.processors.empty()) confine_to_cores(engine);
  }
}

}  // namespace quire::cli
