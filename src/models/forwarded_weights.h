#pragma once

#include <utility>

#include "models/weights.h"

namespace quire::models {

// The base of Weights that differ from others in a few ways.
class ForwardedWeights : public Weights {
 public:
  explicit ForwardedWeights(std::unique_ptr<Weights> inner) : inner_(std::move(inner)) {}

  void read(const WeightSpec& weight, int first_row, DType type,
            std::span<std::byte> out) const override {
    inner_->read(weight, first_row, type, out);
  }
  void read_columns(const WeightSpec& weight, int first_row, Range columns, DType type,
                    std::span<std::byte> out) const override {
    inner_->read_columns(weight, first_row, columns, type, out);
  }
  QuantizedRows read_quantized(const WeightSpec& weight, Range rows, Range columns) const override {
    return inner_->read_quantized(weight, rows, columns);
  }
  std::optional<std::string> tied_table(const std::string& head, const std::string& embedding,
                                        bool declared) const override {
    return inner_->tied_table(head, embedding, declared);
  }
  bool has(const std::string& name) const override { return inner_->has(name); }
  std::optional<DType> type_of(const WeightSpec& weight) const override {
    return inner_->type_of(weight);
  }
  std::optional<Quantization> quantization_of(const WeightSpec& weight, Use use) const override {
    return inner_->quantization_of(weight, use);
  }
  std::optional<float> find_scale(const std::string& name) const override {
    return inner_->find_scale(name);
  }
  std::optional<std::vector<int64_t>> find_integers(const std::string& name) const override {
    return inner_->find_integers(name);
  }
  void check(const Program& program) const override { inner_->check(program); }
  void check(const WeightSpec& weight) const override { inner_->check(weight); }

 private:
  std::unique_ptr<Weights> inner_;
};

}  // namespace quire::models
