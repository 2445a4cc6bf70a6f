#pragma once

#include "text/jinja/evaluator.h"

namespace quire::text::jinja {

// A macro, or the body of a `call` block.
class Macro final : public Object {
 public:
  using Render = std::function<Value(const Body& body, Frame& frame)>;

  Macro(const MacroDefinition& definition, const Frame& home, const Syntax& syntax,
        const Evaluator& evaluator, Render render);

  const char* type_name() const override { return "macro"; }
  std::optional<Value> attribute(const String& name) override;
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override;

 private:
  bool has_parameter(Symbol name) const;
  void bind_extras(Arguments extras, Frame& frame) const;

  const MacroDefinition& definition_;
  std::weak_ptr<const Frame> home_;
  const Syntax& syntax_;
  const Evaluator& evaluator_;
  Render render_;
};

}  // namespace quire::text::jinja
