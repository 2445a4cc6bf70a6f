#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/constraint.h"
#include "serving/request.h"
#include "text/tokenizer.h"

namespace quire::serving {

// Turns a request's allowed tokens, bad words, structure and reasoning budget into a constraint for
// each of its choices. Any number of threads may use it.
class Constraints {
 public:
  // The tokenizer outlives this, and may be null.
  Constraints(const text::Tokenizer* tokenizer, int vocab_size, std::vector<TokenId> eos_tokens,
              StructureOptions options);
  ~Constraints();

  // A hash of the request's grammar if that is not cached, so that compile() may take long.
  std::optional<size_t> pending_grammar(const Request& request) const;

  // Makes one choice's constraint.
  using Maker = std::function<std::shared_ptr<engine::Constraint>()>;

  // Empty if the request needs no constraint. Throws a RequestError.
  Maker compile(const Request& request) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace quire::serving
