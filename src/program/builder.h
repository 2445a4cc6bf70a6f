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

// The tensors of a linear layer. They join a program when an op takes them.
struct Dense {
  WeightSpec weight;
  std::optional<WeightSpec> bias;

  // As for a WeightSpec.
  Dense one_of(int count, int index) const;
  Dense slice(int first, int count, int step = 1) const;
  Dense picked(const std::vector<int>& outputs) const;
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
  int index() const { return index_; }  // The last number in the name.

  // Each stands for the tensors that PyTorch's module of that kind keeps here.
  WeightSpec table(int rows, int width) const;
  WeightId embedding(int rows, int width) const;
  Norm norm(int width, float epsilon, float offset = 0) const;
  Norm layer_norm(int width, float epsilon) const;
  Dense dense(int outputs, int inputs, bool bias) const;
  Dense convolution(int channels, int taps, bool bias) const;  // Each channel alone.

  // The tensor that has this very name.
  WeightId vector(int width, WeightSpec::Role role = WeightSpec::Role::bias) const;

 private:
  Program* program_;
  std::string name_;
  int index_ = 0;
};

WeightId declare(Program& program, WeightSpec weight);
op::Projection declare(Program& program, const Dense& dense);

Value embed(Program& program, WeightId table, op::Embed::By by = op::Embed::By::token,
            float scale = 1, std::optional<TokenId> padding = {});
Value normalize(Value x, const Norm& norm, int groups = 1);
Value activate(Value x, Activation activation);
Value gate(Value x, Activation activation, Value value);
Value join(Value left, Value right);
Value slice(Value x, int first, int count);
Value linear(Value x, const std::vector<Dense>& projections, Activation activation = {});
Value linear(Value x, WeightId table, Activation activation);
Value gated_linear(Value x, Activation activation, const Dense& gate, const Dense& up);
Value head_linear(Value x, const std::vector<WeightSpec>& weights, int kept);
Value convolve(Value x, const Dense& taps);
Value select_outputs(Value x, Pool pool = Pool::last);
Value splice(Value x, int first, bool adds);
Value input(Program& program, int width, std::optional<op::Input::Pixels> pixels = {});
Value embed_grid(Program& program, WeightId table, int side, std::optional<WeightId> leader = {});
Value unfold(Value x);
Value merge(Value x, int count, bool averages = false);
Value operator+(Value left, Value right);
inline Value& operator+=(Value& left, Value right) { return left = left + right; }

CacheId add_cache(Program& program, const CacheSpec& cache);
RopeId add_rope(Program& program, const RopeSpec& rope);

// These fill in the op's input and its output.
Value attend(Value qkv, op::Attention op);
Value attend_across(Value queries, op::CrossAttention op);
Value mix(Value x, op::Mixture op);
Value scan(Value qkv, op::Scan op);

}  // namespace quire
