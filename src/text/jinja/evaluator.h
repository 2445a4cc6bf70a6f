#pragma once

#include "text/jinja/frame.h"
#include "text/jinja/namespace.h"

namespace quire::text::jinja {

// Computes the expressions of one rendering.
class Evaluator {
 public:
  Evaluator(const Syntax& syntax, const Dict& variables, Namespaces& namespaces);

  Value evaluate(Operand expression, const Frame& frame) const;
  Arguments evaluate(const ArgumentList& list, const Frame& frame) const;
  Value look_up(Symbol name, const Frame& frame) const;

 private:
  struct Visitor;

  const Syntax& syntax_;
  std::vector<Value> globals_;  // By symbol.
};

Value call(const Value& callee, const Arguments& arguments);

}  // namespace quire::text::jinja
