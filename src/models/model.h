#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/config.h"
#include "models/weights.h"
#include "program/program.h"

namespace quire::models {

class Vision;

// A layer after the pooling, whose weights are in a folder of their own.
struct DenseModule {
  std::string folder;
  int outputs;
  bool bias;
  Activation activation;
};

// A head that gives vectors, in place of one that gives tokens.
struct Pooling {
  Pool pool;
  bool classifies = false;        // If so, they are the logits of the checkpoint's classes.
  std::vector<int> class_tokens;  // If set, the classes are these tokens of a language model.
  std::vector<DenseModule> dense;
};

// What the user wants of a checkpoint.
struct Purpose {
  std::optional<Pooling> pooling;  // Unset: what the architecture implies.
  std::optional<int> context;
  std::optional<Fp8> fp8_cache;
  std::shared_ptr<const Vision> vision;  // Null leaves any encoder of images out.
};

// Of the items that an encoder takes.
struct ItemBounds {
  int patches = 0;                 // The most in one,
  int features = 0;                // and what they give.
  bool is_one_size = true;         // Otherwise features are in proportion to patches.
  bool attends_both_ways = false;  // Among its tokens, in the language model.
};

struct Model {
  Program program;  // Not yet fused.
  int context = 0;  // The longest sequence that it was made for.
  std::optional<int>
      usual_context;               // The default, if a longer context changes short sequences too.
  bool can_exceed_context = true;  // It cannot if it has a table of positions.
  ItemBounds items{};
};

// Throws an Error that names an unsupported architecture or option, or a tensor that does not fit.
Model build_model(const Config& config, const Weights& weights, const Purpose& purpose = {});

// Nothing for an architecture that generates.
std::optional<Pooling> implied_pooling(const Config& config);

// The type that the checkpoint was saved in, if the config says.
std::optional<DType> saved_dtype(const Config& config);

// Whether the model's activations are known to outgrow float16.
bool overflows_float16(const Config& config);

std::vector<TokenId> eos_tokens(const Config& config);

}  // namespace quire::models
