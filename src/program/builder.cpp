#include "program/builder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace quire {
namespace {

template <typename Id, typename Spec>
Id append(std::vector<Spec>& specs, Spec spec) {
  specs.push_back(std::move(spec));
  return static_cast<Id>(specs.size() - 1);
}

template <typename AnyOp>
Value emit(Program& program, ValueSpec result, AnyOp op) {
  const auto out = append<ValueId>(program.values, result);
  op.out = out;
  program.ops.emplace_back(std::move(op));
  return {&program, out};
}

// Emits an op whose result has the rows of `x`.
template <typename AnyOp>
Value emit(Value x, int width, AnyOp op) {
  return emit(*x.program, {(*x.program)[x.id].rows, width}, std::move(op));
}

int width_of(Value x, const op::Projection& projection) {
  const WeightSpec& weight = (*x.program)[projection.weight];
  QUIRE_CHECK(weight.columns == x.width());
  return weight.rows;
}

template <typename Change>
Dense changed(const Dense& dense, Change change) {
  return {change(dense.weight), dense.bias ? std::optional(change(*dense.bias)) : std::nullopt};
}

}  // namespace

Dense Dense::one_of(int count, int index) const {
  return changed(*this, [&](const WeightSpec& part) { return part.one_of(count, index); });
}

Dense Dense::slice(int first, int count, int step) const {
  return changed(*this, [&](const WeightSpec& part) { return part.slice(first, count, step); });
}

Dense Dense::picked(const std::vector<int>& outputs) const {
  return changed(*this, [&](const WeightSpec& part) { return part.picked(outputs); });
}

Scope Scope::operator/(std::string_view child) const {
  Scope scope = *this;
  if (!name_.empty()) scope.name_ += '.';
  scope.name_ += child;
  return scope;
}

std::vector<Scope> Scope::numbered(int count) const {
  std::vector<Scope> children;
  children.reserve(count);
  for (int i = 0; i < count; ++i) children.emplace_back(*this / std::to_string(i)).index_ = i;
  return children;
}

WeightSpec Scope::table(int rows, int width) const { return dense(rows, width, false).weight; }

WeightId Scope::embedding(int rows, int width) const {
  return declare(*program_, table(rows, width));
}

Norm Scope::norm(int width, float epsilon, float offset) const {
  // What is added to an offset lies around 0, also in random weights.
  const auto role = offset == 0 ? WeightSpec::Role::scale : WeightSpec::Role::bias;
  return {(*this / "weight").vector(width, role), epsilon, offset};
}

Norm Scope::layer_norm(int width, float epsilon) const {
  Norm result = norm(width, epsilon);
  result.centres = true;
  result.bias = (*this / "bias").vector(width);
  return result;
}

Dense Scope::dense(int outputs, int inputs, bool bias) const {
  Dense result{{(*this / "weight").name_, WeightSpec::Role::matrix, outputs, inputs}};
  if (bias) result.bias = {(*this / "bias").name_, WeightSpec::Role::bias, 1, outputs};
  return result;
}

Dense Scope::convolution(int channels, int taps, bool bias) const {
  Dense result = dense(channels, taps, bias);
  result.weight = result.weight.stored_as({channels, 1, taps});
  return result;
}

WeightId Scope::vector(int width, WeightSpec::Role role) const {
  return declare(*program_, WeightSpec{name_, role, 1, width});
}

WeightId declare(Program& program, WeightSpec weight) {
  return append<WeightId>(program.weights, std::move(weight));
}

op::Projection declare(Program& program, const Dense& dense) {
  op::Projection result{declare(program, dense.weight)};
  if (dense.bias) result.bias = declare(program, *dense.bias);
  return result;
}

Value embed(Program& program, WeightId table, op::Embed::By by, float scale,
            std::optional<TokenId> padding) {
  return emit(program, {ValueSpec::Rows::tokens, program[table].columns},
              op::Embed{.table = table, .by = by, .scale = scale, .padding = padding});
}

Value normalize(Value x, const Norm& norm, int groups) {
  const int scales = norm.scale ? (*x.program)[*norm.scale].columns : x.width();
  QUIRE_CHECK(x.width() % groups == 0 && (scales == x.width() || scales * groups == x.width()));
  return emit(x, x.width(), op::Normalize{.in = x.id, .norm = norm, .groups = groups});
}

Value activate(Value x, Activation activation) {
  return activation.is_identity() ? x : emit(x, x.width(), op::Activate{x.id, activation});
}

Value gate(Value x, Activation activation, Value value) {
  QUIRE_CHECK(x.width() == 1 || x.width() == value.width());
  return emit(x, value.width(), op::Activate{x.id, activation, value.id});
}

Value join(Value left, Value right) {
  return emit(left, left.width() + right.width(), op::Join{left.id, right.id});
}

Value slice(Value x, int first, int count) {
  QUIRE_CHECK(first + count <= x.width());
  return emit(x, count, op::Slice{x.id, first});
}

Value linear(Value x, const std::vector<Dense>& projections, Activation activation) {
  op::Linear op{.in = x.id, .activation = activation};
  int width = 0;
  for (const Dense& dense : projections) {
    width += width_of(x, op.projections.emplace_back(declare(*x.program, dense)));
  }
  return emit(x, width, std::move(op));
}

Value linear(Value x, WeightId table, Activation activation) {
  const op::Projection projection{table};
  return emit(x, width_of(x, projection), op::Linear{x.id, {projection}, activation});
}

Value gated_linear(Value x, Activation activation, const Dense& gate, const Dense& up) {
  op::Linear op{x.id, {declare(*x.program, gate), declare(*x.program, up)}, activation, true};
  const int width = width_of(x, op.projections[0]);
  QUIRE_CHECK(width == width_of(x, op.projections[1]));
  return emit(x, width, std::move(op));
}

Value head_linear(Value x, const std::vector<WeightSpec>& weights, int kept) {
  const auto heads = static_cast<int>(weights.size());
  QUIRE_CHECK(x.width() == heads * (kept + weights.front().columns));
  op::HeadLinear op{.in = x.id, .kept = kept};
  for (const WeightSpec& weight : weights) op.weights.push_back(declare(*x.program, weight));
  return emit(x, heads * (kept + weights.front().rows), std::move(op));
}

Value convolve(Value x, const Dense& taps) {
  QUIRE_CHECK(taps.weight.rows <= x.width());
  const auto [weight, bias] = declare(*x.program, taps);
  return emit(x, taps.weight.rows, op::Convolve{x.id, weight, bias});
}

Value select_outputs(Value x, Pool pool) {
  return emit(*x.program, {ValueSpec::Rows::outputs, x.width()},
              op::SelectOutputs{.in = x.id, .pool = pool});
}

Value splice(Value x, int first, bool adds) {
  return emit(x, x.width(), op::Splice{x.id, first, adds});
}

Value input(Program& program, int width, std::optional<op::Input::Pixels> pixels) {
  return emit(program, {ValueSpec::Rows::tokens, width}, op::Input{pixels});
}

Value embed_grid(Program& program, WeightId table, int side, std::optional<WeightId> leader) {
  QUIRE_CHECK(program[table].rows == side * side + (leader ? 1 : 0));
  return emit(program, {ValueSpec::Rows::tokens, program[table].columns},
              op::EmbedGrid{table, side, leader});
}

Value unfold(Value x) { return emit(x, x.width() / 2 * 3, op::Unfold{x.id}); }

Value merge(Value x, int count, bool averages) {
  return emit(*x.program, {ValueSpec::Rows::outputs, x.width() * (averages ? 1 : count)},
              op::Merge{x.id, count, averages});
}

Value operator+(Value left, Value right) {
  QUIRE_CHECK((*left.program)[left.id] == (*right.program)[right.id]);
  return emit(left, left.width(), op::Add{left.id, right.id});
}

CacheId add_cache(Program& program, const CacheSpec& cache) {
  return append<CacheId>(program.caches, cache);
}

RopeId add_rope(Program& program, const RopeSpec& rope) {
  const auto found = std::ranges::find(program.ropes, rope);
  if (found == program.ropes.end()) return append<RopeId>(program.ropes, rope);
  return static_cast<RopeId>(found - program.ropes.begin());
}

Value attend(Value qkv, op::Attention op) {
  const CacheSpec& cache = (*qkv.program)[op.cache];
  const int stored_heads = op.stores && !op.latent ? 2 * cache.heads : 0;
  QUIRE_CHECK(op.heads % cache.heads == 0 && op.latent.has_value() == (cache.latent > 0));
  QUIRE_CHECK(qkv.width() == (op.heads + stored_heads) * cache.head_dim);
  QUIRE_CHECK(op.causal ? !op.in_windows : cache.window == 0);
  op.qkv = qkv.id;
  return emit(qkv, op.heads * cache.value_dim(), op);
}

Value attend_across(Value queries, op::CrossAttention op) {
  QUIRE_CHECK(queries.width() % op.heads == 0);
  op.in = queries.id;
  return emit(queries, queries.width(), op);
}

Value mix(Value x, op::Mixture op) {
  QUIRE_CHECK(width_of(x, op.router) == std::ssize(op.experts));
  op.in = x.id;
  return emit(x, x.width(), std::move(op));
}

Value scan(Value qkv, op::Scan op) {
  QUIRE_CHECK(op.heads % op.key_heads == 0);
  QUIRE_CHECK(qkv.width() == op.qkv_width());
  op.qkv = qkv.id;
  return emit(qkv, op.heads * op.value_dim, op);
}

}  // namespace quire
