#pragma once

#include <functional>
#include <string>
#include <vector>

#include "text/tokenizer/document.h"

namespace quire::text::tokenizer {

// A stretch of the input between added tokens.
struct Passage {
  std::string text;
  bool starts_input = false;
};

// Rewrites text before it is split. By default it changes nothing.
class Normalizer {
 public:
  using Step = std::function<void(Passage&)>;

  Normalizer() = default;
  explicit Normalizer(Node node);

  Passage operator()(Passage passage) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace quire::text::tokenizer
