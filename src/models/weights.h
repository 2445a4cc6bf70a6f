#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "hub/checkpoint.h"
#include "models/quantized/settings.h"
#include "program/backend.h"

namespace quire::models {

// The weights that a model function builds against.
class Weights : public WeightSource {
 public:
  // A table is an embedding or a head.
  enum class Use { table, layer, expert };

  // If the output head is the embedding table, the name that it is stored under. `declared` is
  // what the config says, which published checkpoints sometimes contradict.
  virtual std::optional<std::string> tied_table(const std::string& head,
                                                const std::string& embedding,
                                                bool declared) const = 0;

  // For a family whose checkpoints come in several forms.
  virtual bool has(const std::string& name) const = 0;

  // The type that a weight is stored in, if it is stored.
  virtual std::optional<DType> type_of(const WeightSpec& weight) const = 0;

  // How a back end may keep a matrix that has been checked. `read` serves in any case.
  virtual std::optional<Quantization> quantization_of(const WeightSpec& weight, Use use) const = 0;

  // The largest element of a tensor of scales, if it is stored.
  virtual std::optional<float> find_scale(const std::string& name) const = 0;

  // The elements of a vector of integers, if it is stored. Throws an Error for any other tensor.
  virtual std::optional<std::vector<int64_t>> find_integers(const std::string& name) const = 0;

  // Throws an Error unless these are the weights that the program declares.
  virtual void check(const Program& program) const = 0;
  virtual void check(const WeightSpec& weight) const = 0;
};

// `files` keeps open those that tensors with no holder point to. `place` names them in messages.
std::unique_ptr<Weights> stored_weights(std::string place, hub::Checkpoint::Tensors tensors,
                                        std::shared_ptr<const void> files,
                                        const QuantizationSettings& settings);

using QuantizationRule =
    std::function<std::optional<Quantization>(const WeightSpec&, Weights::Use)>;

// Non-zero values that depend only on a weight's name and shape, sized to keep activations near 1.
std::unique_ptr<Weights> random_weights(QuantizationRule rule = {});

// As a checkpoint with these settings would be.
std::unique_ptr<Weights> random_weights(const QuantizationSettings& settings);

// Quantizes layers and experts as they are read, to fp8 or int8 with a scale for each row.
std::unique_ptr<Weights> converted_weights(std::unique_ptr<Weights> plain, Code code);

}  // namespace quire::models
