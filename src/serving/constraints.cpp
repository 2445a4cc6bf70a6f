#include "serving/constraints.h"

#include "base/error.h"

namespace quire::serving {

struct Constraints::Parts {};

Constraints::Constraints(const text::Tokenizer*, int, std::vector<TokenId>, StructureOptions) {}
Constraints::~Constraints() = default;
bool Constraints::must_compile(const Request&) const { return false; }
Constraints::Maker Constraints::compile(const Request& request) const {
  if (request.structure) throw RequestError(request.structure->field, "Not built.");
  return {};
}

}  // namespace quire::serving
