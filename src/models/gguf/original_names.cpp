#include "models/gguf/original_names.h"

#include <map>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/strings.h"
#include "hub/weight_file.h"
#include "models/gguf/keys.h"
#include "models/gguf/rope_scaling.h"

namespace quire::models {
namespace {

using Experts = GgufArchitecture::Experts;
using Names = std::map<std::string_view, std::string_view>;

constexpr int kMaxExperts = 4096;

// A star stands for the number of an expert.
Names mlp_modules(const GgufArchitecture& architecture) {
  if (architecture.fused) return {{"ffn_up", "mlp.gate_up_proj"}, {"ffn_down", "mlp.down_proj"}};
  if (architecture.experts == Experts::none) {
    return {
        {"ffn_gate", "mlp.gate_proj"}, {"ffn_up", "mlp.up_proj"}, {"ffn_down", "mlp.down_proj"}};
  }
  if (architecture.experts == Experts::mixtral) {
    return {{"ffn_gate_inp", "block_sparse_moe.gate"},
            {"ffn_gate_exps", "block_sparse_moe.experts.*.w1"},
            {"ffn_up_exps", "block_sparse_moe.experts.*.w3"},
            {"ffn_down_exps", "block_sparse_moe.experts.*.w2"}};
  }
  Names names{{"ffn_gate_inp", "mlp.gate"},
              {"ffn_gate_exps", "mlp.experts.*.gate_proj"},
              {"ffn_up_exps", "mlp.experts.*.up_proj"},
              {"ffn_down_exps", "mlp.experts.*.down_proj"}};
  if (architecture.experts == Experts::shared) {
    names.insert({{"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
                  {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
                  {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
                  {"ffn_down_shexp", "mlp.shared_expert.down_proj"}});
  }
  return names;
}

Names layer_modules(const GgufArchitecture& architecture) {
  Names names = mlp_modules(architecture);
  names["attn_norm"] = "input_layernorm";
  names["attn_output"] = "self_attn.o_proj";
  names["ffn_norm"] = "post_attention_layernorm";
  if (architecture.fused) {
    names["attn_qkv"] = "self_attn.qkv_proj";
  } else {
    names["attn_q"] = "self_attn.q_proj";
    names["attn_k"] = "self_attn.k_proj";
    names["attn_v"] = "self_attn.v_proj";
  }
  if (architecture.qk_norm) {
    names["attn_q_norm"] = "self_attn.q_norm";
    names["attn_k_norm"] = "self_attn.k_norm";
  }
  if (architecture.gemma_norms) {
    names["post_attention_norm"] = "post_attention_layernorm";
    names["ffn_norm"] = "pre_feedforward_layernorm";
    names["post_ffw_norm"] = "post_feedforward_layernorm";
  }
  return names;
}

// Empty if it has none. A layer's tensor is called blk.LAYER.MODULE.weight, or .bias.
std::string original_name(std::string_view name, const Names& modules, int layers) {
  if (name == "token_embd.weight") return "model.embed_tokens.weight";
  if (name == "output_norm.weight") return "model.norm.weight";
  if (name == "output.weight") return "lm_head.weight";
  if (!name.starts_with("blk.") || !(name.ends_with(".weight") || name.ends_with(".bias")))
    return "";
  const std::string_view kind = name.substr(name.rfind('.'));
  name.remove_suffix(kind.size());
  const size_t dot = name.find('.', 4);
  if (dot == std::string_view::npos) return "";
  const int layer = to_number<int>(name.substr(4, dot - 4)).value_or(-1);
  const auto found = modules.find(name.substr(dot + 1));
  if (layer < 0 || layer >= layers || found == modules.end()) return "";
  return fmt::format("model.layers.{}.{}{}", layer, found->second, kind);
}

}  // namespace

hub::Checkpoint::Tensors under_original_names(const hub::Gguf& gguf,
                                              const GgufArchitecture& architecture) {
  GgufKeys keys(gguf, architecture.name);
  const int layers = keys.count("block_count");
  const int experts = keys.find<int>("expert_count").value_or(0);
  const Names modules = layer_modules(architecture);
  hub::Checkpoint::Tensors tensors;
  for (const auto& [stored_name, stored] : gguf.tensors()) {
    if (is_rope_tensor(stored_name)) continue;
    const std::string name = original_name(stored_name, modules, layers);
    if (name.empty()) {
      throw Error("{} holds {}, which a {} model of {} layers has no place for", gguf.name(),
                  hub::printable(stored_name), architecture.name, layers);
    }
    hub::StoredTensor tensor = stored;
    // This matrix has a single row, and so is stored as a vector.
    if (name.ends_with("shared_expert_gate.weight") && tensor.shape.size() == 1)
      tensor.shape.insert(tensor.shape.begin(), 1);
    const size_t star = name.find('*');
    if (star == std::string::npos) {
      tensors.emplace(name, tensor);
      continue;
    }
    if (tensor.shape.size() != 3 || tensor.shape[0] != experts || experts > kMaxExperts) {
      throw Error("{}: {} must hold a matrix for each of {} experts, and at most {}", gguf.name(),
                  stored_name, experts, kMaxExperts);
    }
    tensor.shape.erase(tensor.shape.begin());
    for (int i = 0; i < experts; ++i, tensor.offset += hub::gguf_bytes(tensor))
      tensors.emplace(std::string(name).replace(star, 1, std::to_string(i)), tensor);
  }
  return tensors;
}

}  // namespace quire::models
