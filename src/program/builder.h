#pragma once

// The vocabulary in which a model function writes its Program.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "program/program.h"

namespace quire {

// An activation of a program under construction.
struct Value {
  Program* program;
  ValueId id;

  int width() const { return (*program)[id].width; }
};

// A place in the checkpoint's tree of names, such as "model.layers.3.mlp".
class Scope {
 public:
  explicit Scope(Program& program) : program_(&program) {}

  Scope operator/(std::string_view child) const;

  // The children "0", "1" and so on.
  std::vector<Scope> numbered(int count) const;

  Program& program() const { return *program_; }
  const std::string& name() const { return name_; }

  // Each declares the tensors that PyTorch's module of that kind keeps here.
  WeightId embedding(int vocab_size, int width) const;
  Norm norm(int width, float epsilon) const;
  op::Projection projection(int outputs, int inputs, WeightSpec::Shard shard, bool bias) const;

 private:
  WeightId declare(WeightSpec weight) const;

  Program* program_;
  std::string name_;
};

Value embed(Program& program, WeightId table);
Value rms_norm(Value x, Norm norm);
Value linear(Value x, std::vector<op::Projection> projections);
Value gated_linear(Value x, Activation activation, op::Projection gate, op::Projection up);
Value select_outputs(Value x);
Value operator+(Value left, Value right);
inline Value& operator+=(Value& left, Value right) { return left = left + right; }

struct AttentionSpec {
  int heads;
  CacheSpec cache;
  std::optional<Norm> query_norm;
  std::optional<Norm> key_norm;
  std::optional<RopeSpec> rope;
  float scale;
};

Value attend(Value qkv, const AttentionSpec& spec);

}  // namespace quire
