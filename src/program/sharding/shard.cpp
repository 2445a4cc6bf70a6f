#include "program/sharding/shard.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "program/sharding/stages.h"
#include "program/sharding/tensor_plan.h"

namespace quire {
namespace {

// Of a matrix. What is empty takes all.
struct Cut {
  Columns outputs;
  Range inputs;
};

bool starts_on(const Split& split, int unit) {
  return unit > 0 &&
         std::ranges::all_of(split, [&](Range range) { return range.first % unit == 0; });
}

// Writes a stage's ops again, for one tensor rank.
class Writer {
 public:
  Writer(Program stage, const Placement& placement)
      : whole_(std::move(stage)),
        ranks_(placement.partition.tensor_ranks),
        rank_(placement.tensor_rank()),
        whole_experts_(placement.partition.whole_experts),
        plan_(plan_regions(whole_, placement)),
        own_(whole_) {
    own_.ops.clear();
    own_.weights.clear();
    own_.caches.clear();
    for (const auto& [value, columns] : plan_.kept)
      own_.values[raw(value)].width = static_cast<int>(columns.size());
  }

  Program run() {
    for (size_t i = 0; i < whole_.ops.size(); ++i) {
      if (i == whole_.model_ops()) own_.drafter->first_op = own_.ops.size();
      const auto kept = plan_.kept.find(output_of(whole_.ops[i]));
      const Columns columns = kept == plan_.kept.end() ? Columns{} : kept->second;
      std::visit([&](const auto& any) { write(any, columns); }, whole_.ops[i]);
    }
    return std::move(own_);
  }

 private:
  // Uses that keep the same part share it.
  void take(WeightId& id, const Cut& cut = {}) {
    const auto [place, is_new] =
        weights_.try_emplace({id, cut.outputs, cut.inputs}, WeightId(own_.weights.size()));
    if (is_new) {
      WeightSpec& weight = own_.weights.emplace_back(whole_[id]);
      weight.view.reset();
      weight.part = {raw(id), cut.outputs, cut.inputs.first};
      if (cut.inputs.count > 0) weight.columns = cut.inputs.count;
      int& outputs = weight.role == WeightSpec::Role::matrix ? weight.rows : weight.columns;
      if (!cut.outputs.empty()) outputs = static_cast<int>(cut.outputs.size());
    }
    id = place->second;
  }

  template <typename Part>
  void take(std::optional<Part>& part, const Cut& cut = {}) {
    if (part) take(*part, cut);
  }

  void take(Norm& norm, const Cut& cut) {
    take(norm.scale, cut);
    take(norm.bias, cut);
  }

  // Of the ranks whose products are summed, only the first has the bias.
  void take(op::Projection& projection, const Cut& cut = {}) {
    take(projection.weight, cut);
    if (cut.inputs.count > 0 && rank_ > 0) projection.bias.reset();
    take(projection.bias, {cut.outputs});
  }

  ValueId like(ValueId value, int width) {
    own_.values.push_back({own_[value].rows, width});
    return ValueId(own_.values.size() - 1);
  }

  template <typename AnyOp>
  void write_summed(AnyOp op) {
    const op::Reduce reduce{like(op.out, whole_[op.out].width), op.out, op.residual};
    op.out = reduce.in;
    op.residual.reset();
    own_.ops.insert(own_.ops.end(), {std::move(op), reduce});
  }

  // `write_part` is given a value for the rank's columns.
  template <typename WritePart>
  void write_gathered(ValueId out, const Split& split, const WritePart& write_part) {
    const ValueId part = like(out, split[rank_].count);
    write_part(part);
    own_.ops.emplace_back(op::Gather{part, split, out});
  }

  // Each of these is given the rank's columns of the output, or none outside a region.
  template <typename AnyOp>
  void write(const AnyOp& op, const Columns& /*out*/) {
    own_.ops.emplace_back(op);
  }

  void write(op::Embed op, const Columns& /*out*/) {
    const int unit = input_unit(whole_[op.table]);
    const auto split = ranks_ > 1 && unit > 0 && op.by == op::Embed::By::token
                           ? split_evenly(whole_[op.out].width, ranks_, std::max(unit, kColumnUnit))
                           : std::nullopt;
    take(op.table, {.inputs = split ? (*split)[rank_] : Range{}});
    const auto write_part = [&](ValueId part) {
      op.out = part;
      own_.ops.emplace_back(op);
    };
    split ? write_gathered(op.out, *split, write_part) : write_part(op.out);
  }

  void write(op::Normalize op, const Columns& out) {
    const int width = whole_[op.out].width;
    const bool is_shared = op.norm.scale && whole_[*op.norm.scale].columns < width;
    if (!out.empty()) op.groups = units_of(out, width / op.groups).count;
    take(op.norm, {is_shared ? Columns{} : out});
    own_.ops.emplace_back(op);
  }

  void write(op::Linear op, const Columns& out) {
    if (const auto end = plan_.ends.find(op.in); end != plan_.ends.end())
      return end_region(std::move(op), end->second);
    if (ranks_ > 1 && whole_.is_result(op.out) && !whole_.pools)
      return write_by_outputs(std::move(op));
    write_outputs(std::move(op), out);
  }

  void write_outputs(op::Linear op, const Columns& out) {
    int first = 0;
    for (op::Projection& projection : op.projections) {
      const int rows = whole_[projection.weight].rows;
      const Columns own = columns_within(out, {first, rows});
      QUIRE_CHECK(own.empty() == out.empty());
      take(projection, {own});
      if (!op.gated) first += rows;
    }
    take(op.norm);
    own_.ops.emplace_back(std::move(op));
  }

  void write_by_outputs(op::Linear op) {
    const int width = whole_[op.out].width;
    const auto split = split_evenly(width, ranks_, kColumnUnit);
    if (!split) return write_outputs(std::move(op), {});
    const ValueId out = op.out;
    const std::optional<ValueId> residual = std::exchange(op.residual, std::nullopt);
    const ValueId product = residual ? like(out, width) : out;
    write_gathered(product, *split, [&](ValueId part) {
      op.out = part;
      write_outputs(op, columns_in((*split)[rank_]));
    });
    if (residual) own_.ops.emplace_back(op::Add{product, *residual, out});
  }

  // A matrix whose groups of codes do not fall with the ranks' inputs is divided by its outputs.
  // Two gathers move about as much as one sum.
  void end_region(op::Linear op, const Split& split) {
    if (starts_on(split, input_unit(whole_[op.projections[0].weight]))) {
      take(op.projections[0], {.inputs = split[rank_]});
      return write_summed(std::move(op));
    }
    const op::Gather gather{op.in, split, like(op.in, whole_[op.in].width)};
    own_.ops.emplace_back(gather);
    op.in = gather.out;
    write_by_outputs(std::move(op));
  }

  void write(op::HeadLinear op, const Columns& out) {
    const int head_size = whole_[op.out].width / static_cast<int>(op.weights.size());
    if (!out.empty()) op.weights = copy_of(units_of(out, head_size), op.weights);
    for (WeightId& weight : op.weights) take(weight);
    own_.ops.emplace_back(std::move(op));
  }

  void write(op::Attention op, const Columns& out) {
    CacheSpec cache = whole_[op.cache];
    const Range heads = out.empty() ? Range{0, op.heads} : units_of(out, cache.value_dim());
    cache.heads = key_heads_of(heads, op.heads / cache.heads).count;
    const auto [place, is_new] = caches_.try_emplace(op.cache, CacheId(own_.caches.size()));
    if (is_new) own_.caches.push_back(cache);
    op.cache = place->second;
    op.heads = heads.count;
    take(op.query_norm);
    take(op.key_norm);
    take(op.sinks, {columns_in(heads)});
    own_.ops.emplace_back(op);
  }

  // Nothing if experts are to stay whole, or must.
  std::optional<Split> split_hidden_layer(const op::Mixture& op) const {
    int unit = kColumnUnit;
    for (const op::Mixture::Expert& expert : op.experts) {
      const int own = input_unit(whole_[expert.down.weight]);
      if (own == 0 || whole_experts_) return std::nullopt;
      unit = std::max(unit, own);
    }
    return split_evenly(whole_[op.experts[0].up.weight].rows, ranks_, unit);
  }

  void write(op::Mixture op, const Columns& /*out*/) {
    const std::optional<Split> hidden = ranks_ > 1 ? split_hidden_layer(op) : std::nullopt;
    const Range own = hidden ? (*hidden)[rank_] : Range{};
    if (!hidden) {
      const auto split = split_evenly(static_cast<int>(op.experts.size()), ranks_, 1);
      if (!split) {
        throw Error("--tensor-parallel-size is {}, but a layer has only {} experts to share out",
                    ranks_, op.experts.size());
      }
      op.first_expert = (*split)[rank_].first;
      op.experts = copy_of((*split)[rank_], op.experts);
    }
    for (auto& [gate, up, down] : op.experts) {
      take(gate, {columns_in(own)});
      take(up, {columns_in(own)});
      take(down, {.inputs = own});
    }
    take(op.router);
    take(op.routing.expert_scales);
    take(op.routing.choice_bias);
    take(op.norm);
    if (ranks_ > 1) return write_summed(std::move(op));
    own_.ops.emplace_back(std::move(op));
  }

  void write(op::Convolve op, const Columns& out) {
    take(op.weight, {out});
    take(op.bias, {out});
    own_.ops.emplace_back(op);
  }

  void write(op::Scan op, const Columns& out) {
    const Range heads = out.empty() ? Range{0, op.heads} : units_of(out, op.value_dim);
    op.key_heads = key_heads_of(heads, op.heads / op.key_heads).count;
    op.heads = heads.count;
    const Cut cut{columns_in(heads)};
    take(op.log_rate, cut);
    take(op.step_bias, cut);
    take(op.skip, cut);
    own_.ops.emplace_back(op);
  }

  template <typename T>
  static std::vector<T> copy_of(Range range, const std::vector<T>& all) {
    return {all.begin() + range.first, all.begin() + range.end()};
  }

  const Program whole_;
  int ranks_;
  int rank_;
  bool whole_experts_;
  TensorPlan plan_;
  Program own_;
  std::map<std::tuple<WeightId, Columns, Range>, WeightId> weights_;
  std::map<CacheId, CacheId> caches_;
};

}  // namespace

Program shard(const Program& whole, const Placement& placement) {
  if (whole.needs_source() && placement.partition.ranks() > 1) {
    throw Error(
        "a model that transcribes cannot be divided by --tensor-parallel-size or "
        "--pipeline-parallel-size: use --data-parallel-size");
  }
  return Writer(cut_stage(whole, placement.partition.stages, placement.stage()), placement).run();
}

}  // namespace quire
