#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <string>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "models/gguf/architecture.h"
#include "models/gguf/gguf_model.h"
#include "models/gguf/keys.h"
#include "models/gguf/rope_scaling.h"

namespace quire::models {
namespace {

using Experts = GgufArchitecture::Experts;

// What only the tensors tell. The converter may have cut rows off the embeddings.
Json describe_tensors(const hub::Gguf& gguf) {
  const auto table = gguf.tensors().find("token_embd.weight");
  if (table == gguf.tensors().end()) throw Error("{} lacks token_embd.weight", gguf.name());
  return {{"vocab_size", table->second.shape.front()},
          {"tie_word_embeddings", !gguf.tensors().contains("output.weight")},
          {"quantization_config", {{"quant_method", "gguf"}}}};
}

// Few files name the token that ends a turn, so llama.cpp knows the usual spellings.
std::set<int> find_end_tokens(const hub::Gguf& gguf) {
  constexpr auto kSpellings = std::to_array<std::string_view>(
      {"<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>",
       "<|end_of_text|>", "<EOT>", "<eos>", "<｜end▁of▁sentence｜>"});
  constexpr int kNormalType = 1;
  std::set<int> ids;
  for (const char* kind : {"eos", "eot", "eom"}) {
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", kind);
    const Config stated = Config::from(gguf.metadata(key), gguf.name());
    if (const auto id = stated.find<int>(key)) ids.insert(*id);
  }
  const Json tokens = gguf.value("tokenizer.ggml.tokens");
  const Json types = gguf.value("tokenizer.ggml.token_type");
  if (!tokens.is_array() || !types.is_array()) return ids;
  for (size_t id = 0; id < std::min(tokens.size(), types.size()); ++id) {
    const auto* spelling = tokens[id].get_ptr<const std::string*>();
    if (spelling != nullptr && types[id] != kNormalType &&
        std::ranges::count(kSpellings, *spelling) > 0)
      ids.insert(static_cast<int>(id));
  }
  return ids;
}

// Returns the size of a head.
int add_sizes(Json& config, GgufKeys& keys, const GgufArchitecture& architecture) {
  const int width = keys.count("embedding_length");
  const int heads = keys.count("attention.head_count");
  const int head_dim = keys.count("attention.key_length", width / heads);
  keys.require("attention.value_length", head_dim, "values must be as long as keys");
  keys.find<int>("vocab_size");
  config["hidden_size"] = width;
  config["num_attention_heads"] = heads;
  config["num_key_value_heads"] = keys.count("attention.head_count_kv", heads);
  config["head_dim"] = head_dim;
  config["num_hidden_layers"] = keys.count("block_count");
  config["intermediate_size"] = keys.count("feed_forward_length");
  config["max_position_embeddings"] = keys.count("context_length");
  config["rms_norm_eps"] = keys.positive("attention.layer_norm_rms_epsilon");

  constexpr std::string_view kRotated = "rope.dimension_count";
  const int rotated = keys.count(kRotated, head_dim);
  if (rotated == head_dim) return head_dim;
  if (architecture.name != "phi3" || rotated > head_dim)
    keys.refuse(kRotated, fmt::format("a head has {} elements", head_dim));
  config["partial_rotary_factor"] = (rotated + 0.5) / head_dim;  // The product is rounded down.
  return head_dim;
}

void add_experts(Json& config, GgufKeys& keys, Experts experts) {
  const int chosen = keys.count("expert_used_count");
  config["num_local_experts"] = keys.count("expert_count");
  config["num_experts_per_tok"] = chosen;
  if (experts == Experts::mixtral) return;
  const int size = keys.count("feed_forward_length");
  config["moe_intermediate_size"] = keys.count("expert_feed_forward_length", size / chosen);
  config["norm_topk_prob"] = experts == Experts::routed;
  if (experts == Experts::shared) {
    config["shared_expert_intermediate_size"] =
        keys.count("expert_shared_feed_forward_length", size);
  }
}

// 0 stands for none.
void add_window(Json& config, GgufKeys& keys, int fallback) {
  const int window = keys.find<int>("attention.sliding_window").value_or(fallback);
  config["sliding_window"] = window == 0 ? Json() : Json(window);
}

void add_gemma(Json& config, GgufKeys& keys, int head_dim, bool is_third) {
  // No key holds this. Only the models of 27B, with this many layers, depart from the head's size.
  const bool is_largest = keys.count("block_count") == (is_third ? 62 : 46);
  config["query_pre_attn_scalar"] =
      is_largest ? keys.count("embedding_length") / keys.count("attention.head_count") : head_dim;
  const auto add_cap = [&](const char* key) {
    if (const auto cap = keys.find<double>(key)) config[key] = *cap == 0 ? Json() : Json(*cap);
  };
  add_cap("final_logit_softcapping");
  add_window(config, keys, is_third ? 0 : 4096);
  if (is_third) {
    config["sliding_window_pattern"] = keys.count("attention.sliding_window_pattern", 6);
    config["rope_local_base_freq"] = keys.positive("rope.freq_base_swa", 10000);
  } else {
    add_cap("attn_logit_softcapping");
  }
}

void add_granite(Json& config, GgufKeys& keys, int head_dim) {
  keys.require("rope.scaling.finetuned", true, "Granite without rotary positions is not supported");
  config["attention_multiplier"] = keys.positive("attention.scale", 1 / std::sqrt(head_dim));
  config["embedding_multiplier"] = keys.positive("embedding_scale", 1);
  config["residual_multiplier"] = keys.positive("residual_scale", 1);
  config["logits_scaling"] = keys.positive("logit_scale");
}

}  // namespace

Config gguf_config(const hub::Gguf& gguf, std::string_view overrides) {
  const GgufArchitecture architecture = find_gguf_architecture(gguf);
  const std::string_view type = architecture.model_type;
  GgufKeys keys(gguf, architecture.name);
  keys.require("attention.causal", true, "this family has only causal attention");
  keys.require("pooling_type", 0, "embedding models and rerankers are not read from GGUF");

  Json config = describe_tensors(gguf);
  config["model_type"] = type;
  config["eos_token_id"] = find_end_tokens(gguf);
  config["attention_bias"] = gguf.tensors().contains("blk.0.attn_output.bias");
  config["qkv_bias"] = gguf.tensors().contains("blk.0.attn_q.bias");
  config["mlp_bias"] = gguf.tensors().contains("blk.0.ffn_down.bias");
  const int head_dim = add_sizes(config, keys, architecture);
  config["rope_theta"] = keys.positive("rope.freq_base", 10000);
  config["rope_scaling"] = gguf_rope_scaling(gguf, keys);
  if (architecture.experts != Experts::none) add_experts(config, keys, architecture.experts);
  if (architecture.name == "llama" || type == "phi3") add_window(config, keys, 0);
  if (architecture.gemma_norms) add_gemma(config, keys, head_dim, type == "gemma3_text");
  if (type == "granite") add_granite(config, keys, head_dim);
  keys.refuse_unread();
  return Config::from(std::move(config), gguf.name(), overrides);
}

Config gguf_config(const hub::Gguf& gguf, const std::filesystem::path& file,
                   std::string_view overrides) {
  Json changes = describe_tensors(gguf);
  std::set<int> ends = find_end_tokens(gguf);
  const auto stated = Config::read(file).find<std::vector<int>>("eos_token_id");
  if (stated) ends.insert(stated->begin(), stated->end());
  changes["eos_token_id"] = ends;
  if (!overrides.empty()) {
    const Json given = parse_json(overrides);
    if (!given.is_object()) throw Error("overrides of {} must be a JSON object", file.string());
    changes.update(given);
  }
  return Config::read(file, dump_json(changes));
}

}  // namespace quire::models
