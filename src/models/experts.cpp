#include "models/experts.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "base/error.h"

namespace quire::models {
namespace {

bool fits(const Weights& weights, const Dense& dense) {
  try {
    weights.check(dense.weight);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

ExpertSizes read_expert_sizes(const Config& config, ExpertKeys keys) {
  // transformers 5 saves some families' count under this other name.
  const char* count =
      config.has("num_local_experts") && !config.has(keys.count) ? "num_local_experts" : keys.count;
  const ExpertSizes sizes{config.bounded(count, 4096), config.count(keys.chosen),
                          config.bounded(keys.size, kMaxWidth)};
  if (sizes.chosen > sizes.count) config.refuse(keys.chosen, fmt::format("{} is less", count));
  return sizes;
}

std::vector<op::Mixture::Expert> declare_experts(const Decoder& d, const Scope& scope,
                                                 ExpertSizes sizes, ExpertNames names) {
  const int size = sizes.size;
  const int width = d.hidden_size();
  const auto stacked = [&](std::string_view name, int outputs, int inputs, int index, bool turned) {
    if (turned) std::swap(outputs, inputs);
    const WeightSpec one =
        WeightSpec{(scope / name).name(), WeightSpec::Role::matrix, outputs, inputs}.one_of(
            sizes.count, index);
    return Dense{turned ? one.transposed() : one};
  };
  const auto up_of = [&](int index, bool turned) {
    return stacked("gate_up_proj", 2 * size, width, index, turned);
  };
  const auto down_of = [&](int index, bool turned) {
    return stacked("down_proj", width, size, index, turned);
  };
  const bool is_stacked = d.weights().has((scope / "gate_up_proj").name());
  // Qwen3-VL stacks them inputs first. One of the two may be square, but not both.
  const auto both_fit = [&](bool turned) {
    return fits(d.weights(), up_of(0, turned)) && fits(d.weights(), down_of(0, turned));
  };
  const bool is_turned = is_stacked && !both_fit(false) && both_fit(true);

  Program& program = scope.program();
  std::vector<op::Mixture::Expert> experts;
  for (const Scope& expert : scope.numbered(sizes.count)) {
    if (is_stacked) {
      const Dense both = up_of(expert.index(), is_turned);
      experts.push_back({declare(program, both.slice(0, size)),
                         declare(program, both.slice(size, size)),
                         declare(program, down_of(expert.index(), is_turned))});
    } else {
      experts.push_back({declare(program, (expert / names[0]).dense(size, width, false)),
                         declare(program, (expert / names[1]).dense(size, width, false)),
                         declare(program, (expert / names[2]).dense(width, size, false))});
    }
  }
  return experts;
}

Value mixture(const Decoder& d, const Scope& scope, Value x, ExpertSizes sizes, Routing routing,
              ExpertNames names) {
  routing.chosen = sizes.chosen;
  const Dense router = (scope / "gate").dense(sizes.count, x.width(), false);
  return mix(x, {.router = declare(scope.program(), router),
                 .routing = routing,
                 .experts = declare_experts(d, scope / "experts", sizes, names),
                 .activation = d.mlp_activation()});
}

Value add_qwen_mlp(const Decoder& d, const Scope& layer, Value x, bool has_shared_expert) {
  const Config& config = d.config();
  const Scope mlp = layer / "mlp";
  const Value normed = d.rms_norm(layer / "post_attention_layernorm", x);
  const auto dense = config.find<std::vector<int>>("mlp_only_layers").value_or(std::vector<int>{});
  if (std::ranges::count(dense, layer.index()) > 0 ||
      (layer.index() + 1) % config.count("decoder_sparse_step", 1) != 0) {
    return x + d.gated_mlp(mlp, normed);
  }
  x += mixture(d, mlp, normed, read_expert_sizes(config, {"num_experts"}),
               {.renormalizes = config.flag("norm_topk_prob")});
  if (!has_shared_expert) return x;

  const int size = config.bounded("shared_expert_intermediate_size", kMaxWidth);
  const Value share = narrowing(mlp / "shared_expert_gate", normed, 1);
  const Value hidden = d.mlp_hidden(mlp / "shared_expert", normed, {.size = size});
  return x + d.project_back(mlp / "shared_expert.down_proj", gate(share, kSigmoid, hidden));
}

}  // namespace quire::models
