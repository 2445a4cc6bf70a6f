#include "program/sharding/tensor_plan.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "base/overloaded.h"
#include "base/rounding.h"
#include "program/passes.h"

namespace quire {
namespace {

Range scaled(Range range, int factor, int offset = 0) {
  return {offset + range.first * factor, range.count * factor};
}

Split scaled(Split split, int factor) {
  for (Range& range : split) range = scaled(range, factor);
  return split;
}

[[noreturn]] void refuse(int ranks, int heads, int key_heads) {
  throw Error(
      "--tensor-parallel-size is {}, but a layer has {} heads in {} groups that share a key, and "
      "they cannot be divided among that many ranks",
      ranks, heads, key_heads);
}

// Ranks take whole groups. If there are fewer groups, some ranks share each, and repeat its key.
Split split_heads(int heads, int key_heads, int ranks) {
  const int group = heads / key_heads;
  if (const auto groups = split_evenly(key_heads, ranks, 1)) return scaled(*groups, group);
  const auto within = split_evenly(group, ranks / key_heads, 1);
  if (ranks % key_heads != 0 || !within) refuse(ranks, heads, key_heads);
  Split split;
  for (int key = 0; key < key_heads; ++key) {
    for (const Range range : *within) split.push_back(scaled(range, 1, key * group));
  }
  return split;
}

class Planner {
 public:
  Planner(const Program& program, const Placement& placement)
      : program_(program),
        ranks_(placement.partition.tensor_ranks),
        rank_(placement.tensor_rank()),
        readers_(count_readers(program)) {
    for (const Op& op : program.ops) writers_[output_of(op)] = &op;
  }

  TensorPlan run() {
    for (const Op& op : std::views::reverse(program_.ops)) {
      const ValueId out = output_of(op);
      if (plan_.kept.contains(out)) {
        std::visit([&](const auto& any) { pass_back(any, plan_.kept.at(out)); }, op);
      } else if (const auto* linear = std::get_if<op::Linear>(&op)) {
        try_to_end_region(*linear);
      } else if (const auto* scan = std::get_if<op::Scan>(&op)) {
        refuse(ranks_, scan->heads, scan->key_heads);
      } else {
        QUIRE_CHECK(!std::holds_alternative<op::Attention>(op));
      }
    }
    return std::move(plan_);
  }

 private:
  using Values = std::vector<ValueId>;

  int width(ValueId value) const { return program_[value].width; }

  // The inputs of which a part is enough for a part of the output. Nothing if the op cannot be in a
  // region.
  std::optional<Values> divided_inputs(const Op& op) const {
    using Result = std::optional<Values>;
    return std::visit(Overloaded{
                          [](const op::Linear& any) { return any.residual ? Result() : Values{}; },
                          [](const op::Normalize& any) {
                            return any.groups == 1 || any.residual ? Result() : Values{any.in};
                          },
                          [&](const op::Activate& any) -> Result {
                            Values inputs;
                            if (any.value) inputs.push_back(*any.value);
                            if (width(any.in) == width(any.out)) inputs.push_back(any.in);
                            return inputs;
                          },
                          [](const op::Join& any) -> Result { return Values{any.left, any.right}; },
                          [](const op::HeadLinear& any) -> Result { return Values{any.in}; },
                          [](const op::Attention& any) -> Result { return Values{any.qkv}; },
                          [](const op::Convolve& any) -> Result { return Values{any.in}; },
                          [](const op::Scan& any) -> Result { return Values{any.qkv, any.gates}; },
                          [](const op::SelectOutputs& any) -> Result { return Values{any.in}; },
                          [](const auto&) { return Result(); },
                      },
                      op);
  }

  // Whether a region leads up to the value, and nothing else reads from within it.
  bool has_region(ValueId last) const {
    std::map<ValueId, int> reads{{last, 1}};
    for (Values open{last}; !open.empty();) {
      const auto writer = writers_.find(open.back());
      open.pop_back();
      if (writer == writers_.end()) return false;
      const std::optional<Values> inputs = divided_inputs(*writer->second);
      if (!inputs) return false;
      for (const ValueId input : *inputs) {
        if (reads[input]++ == 0) open.push_back(input);
      }
    }
    return std::ranges::all_of(
        reads, [&](const auto& entry) { return readers_[raw(entry.first)] == entry.second; });
  }

  // How the heads behind a value divide it, if there are any.
  std::optional<Split> split_by_heads(ValueId value) const {
    const Op& op = *writers_.at(value);
    if (const auto* attention = std::get_if<op::Attention>(&op)) {
      const CacheSpec& cache = program_[attention->cache];
      return scaled(split_heads(attention->heads, cache.heads, ranks_), cache.value_dim());
    }
    if (const auto* scan = std::get_if<op::Scan>(&op)) {
      const auto groups = split_evenly(scan->key_heads, ranks_, 1);
      if (!groups) refuse(ranks_, scan->heads, scan->key_heads);
      return scaled(*groups, width(value) / scan->key_heads);
    }
    for (const ValueId input : divided_inputs(op).value_or(Values{})) {
      std::optional<Split> split = split_by_heads(input);
      if (!split) continue;
      const auto convert = [&](int column) {
        return static_cast<int>(int64_t{column} * width(value) / width(input));
      };
      for (Range& range : *split) range = {convert(range.first), convert(range.count)};
      return split;
    }
    return std::nullopt;
  }

  void try_to_end_region(const op::Linear& op) {
    if (op.norm || op.projections.size() > 1 || op.activation.kind != Activation::Kind::linear ||
        program_.is_result(op.out) || !has_region(op.in))
      return;
    std::optional<Split> split = split_by_heads(op.in);
    const int unit = std::max(kColumnUnit, input_unit(program_[op.projections[0].weight]));
    if (!split) split = split_evenly(width(op.in), ranks_, unit);
    if (!split) split = split_evenly(width(op.in), ranks_, kColumnUnit);
    if (!split) return;
    want(op.in, (*split)[rank_]);
    plan_.ends[op.in] = std::move(*split);
  }

  void want(ValueId value, const Columns& columns) {
    Columns& kept = plan_.kept[value];
    Columns both;
    std::ranges::set_union(kept, columns, std::back_inserter(both));
    kept = std::move(both);
  }

  void want(ValueId value, Range range) { want(value, columns_in(range)); }

  // Each of these asks for what the op needs to give the columns `out`.
  template <typename AnyOp>
  void pass_back(const AnyOp& op, const Columns& out) {
    for (const ValueId input : divided_inputs(op).value_or(Values{})) want(input, out);
  }

  void pass_back(const op::Join& op, const Columns& out) {
    want(op.left, columns_within(out, {0, width(op.left)}));
    want(op.right, columns_within(out, {width(op.left), width(op.right)}));
  }

  void pass_back(const op::HeadLinear& op, const Columns& out) {
    const auto heads = static_cast<int>(op.weights.size());
    want(op.in, scaled(units_of(out, width(op.out) / heads), width(op.in) / heads));
  }

  void pass_back(const op::Attention& op, const Columns& out) {
    const CacheSpec& cache = program_[op.cache];
    const Range heads = units_of(out, cache.value_dim());
    want(op.qkv, scaled(heads, cache.head_dim));
    if (op.latent || !op.stores) return;
    const Range keys = key_heads_of(heads, op.heads / cache.heads);
    for (const int before : {op.heads, op.heads + cache.heads})
      want(op.qkv, scaled(keys, cache.head_dim, before * cache.head_dim));
  }

  void pass_back(const op::Scan& op, const Columns& out) {
    const Range heads = units_of(out, op.value_dim);
    const Range keys = key_heads_of(heads, op.heads / op.key_heads);
    const int keys_width = op.key_heads * op.key_dim;
    want(op.qkv, scaled(keys, op.key_dim));
    want(op.qkv, scaled(keys, op.key_dim, keys_width));
    want(op.qkv, scaled(heads, op.value_dim, 2 * keys_width));
    want(op.gates, scaled(heads, 1, width(op.gates) - op.heads));
    if (op.rule == op::Scan::Rule::delta)
      want(op.gates, scaled(heads, 1, width(op.gates) - 2 * op.heads));
  }

  const Program& program_;
  int ranks_;
  int rank_;
  std::vector<int> readers_;
  std::map<ValueId, const Op*> writers_;
  TensorPlan plan_;
};

}  // namespace

TensorPlan plan_regions(const Program& program, const Placement& placement) {
  return placement.partition.tensor_ranks == 1 ? TensorPlan{} : Planner(program, placement).run();
}

std::optional<Split> split_evenly(int size, int ranks, int unit) {
  const int64_t units = ceil_div(size, unit);
  if (units < ranks) return std::nullopt;
  const auto bound = [&](int rank) {
    return std::min(size, static_cast<int>(units * rank / ranks) * unit);
  };
  Split split;
  split.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    split.push_back({bound(rank), bound(rank + 1) - bound(rank)});
  return split;
}

int input_unit(const WeightSpec& weight) {
  if (!weight.quantization) return 1;
  if (weight.quantization->order) return 0;
  return weight.quantization->scheme.scaling == Scaling::row ? 1 : kSlab;
}

Columns columns_in(Range range) {
  Columns columns(range.count);
  std::iota(columns.begin(), columns.end(), range.first);
  return columns;
}

Columns columns_within(const Columns& columns, Range range) {
  Columns within;
  for (const int column : columns) {
    if (column >= range.first && column < range.end()) within.push_back(column - range.first);
  }
  return within;
}

Range units_of(const Columns& columns, int size) {
  const auto count = static_cast<int>(columns.size());
  QUIRE_CHECK(columns.front() % size == 0 && count % size == 0 &&
              columns.back() == columns.front() + count - 1);
  return {columns.front() / size, count / size};
}

Range key_heads_of(Range heads, int group) {
  return {heads.first / group, ceil_div(heads.count, group)};
}

}  // namespace quire
