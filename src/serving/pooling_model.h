#pragma once

#include <optional>
#include <string>
#include <vector>

namespace quire::serving {

// What a model that pools gives, and what it makes of text.
struct PoolingModel {
  // The last step, which the host takes.
  enum class Activation { none, unit_length, softmax, sigmoid };

  bool classifies = false;
  int width = 0;                    // Of a result: the size of an embedding, or the classes.
  std::vector<std::string> labels;  // Of the classes.

  bool subtracts = false;  // The program gives two logits, and the result is the second's lead.
  float logit_mean = 0;
  float logit_sigma = 1;
  Activation activation = Activation::none;

  // The defaults of a request.
  bool activates = true;
  bool each_token = false;
  std::optional<int> dimensions;

  bool matryoshka = false;                 // The start of an embedding is an embedding too.
  std::vector<int> matryoshka_dimensions;  // Empty allows any.

  bool lower_case = false;
  bool joins_pairs = false;  // A pair is one text, with no separator.

  bool scores_pairs() const { return !classifies || width == 1; }
};

}  // namespace quire::serving
