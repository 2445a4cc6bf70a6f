#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "program/backend.h"

namespace quire::models {

// The weights that a model function builds against.
class Weights : public WeightSource {
 public:
  // If the output head is the embedding table, the name that it is stored under. `declared` is
  // what the config says, which published checkpoints sometimes contradict.
  virtual std::optional<std::string> tied_table(const std::string& head,
                                                const std::string& embedding,
                                                bool declared) const = 0;

  // For a family whose checkpoints come in several forms.
  virtual bool has(const std::string& name) const = 0;

  // The type that a weight is stored in, if it is stored.
  virtual std::optional<DType> type_of(const WeightSpec& weight) const = 0;

  // Throws an Error unless these are the weights that the program declares.
  virtual void check(const Program& program) const = 0;
  virtual void check(const WeightSpec& weight) const = 0;
};

// The tensors in each of the `subfolders` get its name before theirs, as in "2_Dense.linear.bias".
std::unique_ptr<Weights> stored_weights(const std::filesystem::path& folder,
                                        const std::vector<std::string>& subfolders = {});

// Non-zero values that depend only on a weight's name and shape, sized to keep activations near 1.
std::unique_ptr<Weights> random_weights();

}  // namespace quire::models
