#pragma once

#include <cstddef>
#include <memory>

#include "base/ids.h"
#include "text/grammar/source.h"
#include "text/grammar/token_set.h"
#include "text/tokenizer.h"

namespace quire::text::grammar {

// A language, compiled for one vocabulary. Any number of matchers may share it.
struct Grammar;

// It grows as matchers reach new parts of it.
size_t memory_bytes(const Grammar& grammar);

// Follows one output through a grammar. It knows nothing of how an output ends.
class Matcher {
 public:
  explicit Matcher(std::shared_ptr<const Grammar> grammar);
  ~Matcher();

  // Sets `tokens` to those that continue the text. Throws an Error if that takes too long.
  void next_tokens(TokenSet& tokens);

  // False, and nothing changes, if the token does not continue the text.
  bool accept(TokenId token);

  // Whether the text so far is in the language.
  bool is_complete() const;

  void reset();

  // The second undoes all since the first.
  void mark();
  void rewind();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Any number of threads may use it.
class Compiler {
 public:
  // Indexes the vocabulary, which takes a while. The model's `vocab_size` may differ from the
  // tokenizer's.
  Compiler(const Tokenizer& tokenizer, int vocab_size);
  ~Compiler();

  // Throws an Error that says what is wrong with the source.
  std::shared_ptr<const Grammar> compile(const Source& source) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace quire::text::grammar
