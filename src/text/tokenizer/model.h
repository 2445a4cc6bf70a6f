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

// The parts of a model's description, which may lie in different files.
struct ModelSource {
  Node options;
  Node vocabulary;
  Node merges;
  bool is_rebuilt;  // By a class of transformers, rather than read by the tokenizers library.
};

// "BPE" and so on.
std::string_view type_of_model(Node options);

std::unique_ptr<const Model> load_model(const ModelSource& source);

}  // namespace quire::text::tokenizer
