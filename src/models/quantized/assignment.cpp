#include "models/quantized/assignment.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "models/tensor_names.h"
#include "program/passes.h"

namespace quire::models {
namespace {

using Use = Weights::Use;

// Matrices that one product takes get their largest input scale, or none if any has none.
void share_input_scale(Program& program, const std::vector<WeightId>& matrices) {
  std::vector<Quantization*> sharing;
  for (const WeightId id : matrices) {
    auto& quantization = program.weights[raw(id)].quantization;
    if (quantization && quantization->rounds_inputs) sharing.push_back(&*quantization);
  }
  if (sharing.empty()) return;
  const auto [least, most] = std::ranges::minmax(sharing, {}, &Quantization::input_scale);
  const float scale = least->input_scale > 0 ? most->input_scale : 0;
  for (Quantization* one : sharing) one->input_scale = scale;
}

// `pair` gives two matrices of an expert that one product takes.
template <typename Pair>
void unify_experts(Program& program, const op::Mixture& op, const Pair& pair) {
  const auto of = [&](WeightId id) -> auto& { return program.weights[raw(id)].quantization; };
  std::vector<WeightId> matrices;
  for (const op::Mixture::Expert& expert : op.experts)
    matrices.insert(matrices.end(), {pair(expert).first, pair(expert).second});
  share_input_scale(program, matrices);
  const WeightId leader = matrices.front();
  const bool alike = std::ranges::all_of(op.experts, [&](const op::Mixture::Expert& expert) {
    const auto [first, second] = pair(expert);
    return of(first) == of(second) && of(first).has_value() == of(leader).has_value() &&
           (!of(first) || of(first)->scheme == of(leader)->scheme);
  });
  if (alike) return;
  log::warning("The experts beside {} differ in their quantization, so they are kept unquantized",
               program[leader].name);
  for (const op::Mixture::Expert& expert : op.experts)
    of(pair(expert).first) = of(pair(expert).second) = {};
}

std::optional<float> find_cache_scale(const Weights& weights, const std::string& layer, char kind) {
  for (const std::string& name :
       {fmt::format("{}.{}_scale", layer, kind), fmt::format("{0}.{1}_proj.{1}_scale", layer, kind),
        fmt::format("{}.attn.{}_scale", layer, kind), layer + ".kv_scale"}) {
    const std::optional<float> scale = weights.find_scale(name);
    if (!scale) continue;
    if (!std::isnormal(*scale) || *scale < 0)
      throw Error("{} is {}, but a scale must be positive", name, *scale);
    return scale;
  }
  return std::nullopt;
}

}  // namespace

void assign_quantization(Program& program, const Weights& weights, size_t first) {
  const auto assign = [&](WeightId id, Use use) {
    if (std::cmp_less(raw(id), first)) return;
    program.weights[raw(id)].quantization = weights.quantization_of(program[id], use);
  };
  for (const op::Embed* op : program.all<op::Embed>()) assign(op->table, Use::table);
  for (const op::Linear* op : program.all<op::Linear>()) {
    std::vector<WeightId> matrices;
    for (const op::Projection& projection : op->projections) {
      assign(projection.weight, op->out == program.result ? Use::table : Use::layer);
      matrices.push_back(projection.weight);
    }
    share_input_scale(program, matrices);
  }
  for (const op::Mixture* op : program.all<op::Mixture>()) {
    for (const auto& [gate, up, down] : op->experts) {
      for (const op::Projection& projection : {gate, up, down})
        assign(projection.weight, Use::expert);
    }
    using Expert = op::Mixture::Expert;
    unify_experts(program, *op,
                  [](const Expert& one) { return std::pair(one.gate.weight, one.up.weight); });
    unify_experts(program, *op,
                  [](const Expert& one) { return std::pair(one.down.weight, one.down.weight); });
  }
  separate_projections(program);
}

void quantize_caches(Program& program, const Weights& weights, Fp8 type) {
  const std::vector<const op::Linear*> linears = program.all<op::Linear>();
  for (const op::Attention* op : program.all<op::Attention>()) {
    // An encoder's cache lasts for one op, so rounding it would gain nothing.
    if (!op->stores || !op->causal) continue;
    CacheQuantization& cache =
        program.caches[raw(op->cache)].quantization.emplace(CacheQuantization{type});
    const auto maker = std::ranges::find(linears, op->latent.value_or(op->qkv), &op::Linear::out);
    // Scales are fitted to E4M3, and E5M2 has the range to do without.
    if (maker == linears.end() || type != Fp8::e4m3) continue;
    const std::string layer(module_of(module_of(program[(*maker)->projections[0].weight].name)));
    cache.key_scale = find_cache_scale(weights, layer, 'k').value_or(1);
    cache.value_scale =
        op->latent ? cache.key_scale : find_cache_scale(weights, layer, 'v').value_or(1);
  }
}

bool is_attention_scale(std::string_view name) {
  constexpr std::array kEndings{".k_scale", ".v_scale", ".kv_scale", ".q_scale", ".prob_scale"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

}  // namespace quire::models
