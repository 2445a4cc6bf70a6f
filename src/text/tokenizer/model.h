#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "base/ids.h"
#include "text/tokenizer/document.h"
#include "text/tokenizer/vocabulary.h"

namespace quire::text::tokenizer {

// The algorithm that turns one word into tokens. Any number of threads may use it.
class Model {
 public:
  virtual ~Model() = default;

  virtual const Vocabulary& vocabulary() const = 0;

  // Appends the tokens of `word`, which is not empty.
  virtual void encode(std::string_view word, std::vector<TokenId>& out) const = 0;

  // A lower bound on their number, which costs far less than encoding a long word.
  virtual size_t fewest_tokens(std::string_view word) const = 0;
};

std::unique_ptr<const Model> load_model(Node node);

}  // namespace quire::text::tokenizer
