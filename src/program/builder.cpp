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

RopeId intern(Program& program, const RopeSpec& rope) {
  const auto found = std::ranges::find(program.ropes, rope);
  if (found == program.ropes.end()) return append<RopeId>(program.ropes, rope);
  return static_cast<RopeId>(found - program.ropes.begin());
}

}  // namespace

Scope Scope::operator/(std::string_view child) const {
  Scope scope = *this;
  if (!name_.empty()) scope.name_ += '.';
  scope.name_ += child;
  return scope;
}

std::vector<Scope> Scope::numbered(int count) const {
  std::vector<Scope> children;
  children.reserve(count);
  for (int i = 0; i < count; ++i) children.push_back(*this / std::to_string(i));
  return children;
}

WeightId Scope::declare(WeightSpec weight) const {
  weight.name = (*this / weight.name).name();
  return append<WeightId>(program_->weights, std::move(weight));
}

WeightId Scope::embedding(int vocab_size, int width) const {
  return declare({"weight", WeightSpec::Role::matrix, vocab_size, width, WeightSpec::Shard::rows});
}

Norm Scope::norm(int width, float epsilon) const {
  return {declare({"weight", WeightSpec::Role::scale, 1, width}), epsilon};
}

op::Projection Scope::projection(int outputs, int inputs, WeightSpec::Shard shard,
                                 bool bias) const {
  using enum WeightSpec::Shard;
  op::Projection result{declare({"weight", WeightSpec::Role::matrix, outputs, inputs, shard})};
  if (bias) {
    const WeightSpec::Shard bias_shard = shard == rows ? columns : replicated;
    result.bias = declare({"bias", WeightSpec::Role::bias, 1, outputs, bias_shard});
  }
  return result;
}

Value embed(Program& program, WeightId table) {
  return emit(program, {ValueSpec::Rows::tokens, program[table].columns}, op::Embed{table});
}

Value rms_norm(Value x, Norm norm) {
  QUIRE_CHECK((*x.program)[norm.scale].columns == x.width());
  return emit(x, x.width(), op::RmsNorm{x.id, norm});
}

Value linear(Value x, std::vector<op::Projection> projections) {
  int width = 0;
  for (const op::Projection& projection : projections) width += width_of(x, projection);
  return emit(x, width, op::Linear{x.id, std::move(projections)});
}

Value gated_linear(Value x, Activation activation, op::Projection gate, op::Projection up) {
  QUIRE_CHECK(width_of(x, gate) == width_of(x, up));
  return emit(x, width_of(x, up), op::Linear{x.id, {gate, up}, activation});
}

Value select_outputs(Value x) {
  return emit(*x.program, {ValueSpec::Rows::outputs, x.width()}, op::SelectOutputs{x.id});
}

Value operator+(Value left, Value right) {
  QUIRE_CHECK((*left.program)[left.id] == (*right.program)[right.id]);
  return emit(left, left.width(), op::Add{left.id, right.id});
}

Value attend(Value qkv, const AttentionSpec& spec) {
  QUIRE_CHECK(spec.heads % spec.cache.heads == 0);
  QUIRE_CHECK(qkv.width() == (spec.heads + 2 * spec.cache.heads) * spec.cache.head_dim);
  Program& program = *qkv.program;
  return emit(qkv, spec.heads * spec.cache.head_dim,
              op::Attention{
                  .qkv = qkv.id,
                  .heads = spec.heads,
                  .cache = append<CacheId>(program.caches, spec.cache),
                  .query_norm = spec.query_norm,
                  .key_norm = spec.key_norm,
                  .rope = spec.rope ? std::optional(intern(program, *spec.rope)) : std::nullopt,
                  .scale = spec.scale,
              });
}

}  // namespace quire
