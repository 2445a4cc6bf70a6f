#include "text/jinja/macro.h"

#include <algorithm>

namespace quire::text::jinja {
namespace {

std::optional<Value> take_keyword(Arguments& arguments, const String& name) {
  const Value* given = arguments.keyword(name.text());
  if (given == nullptr) return std::nullopt;
  Value value = *given;
  std::erase_if(arguments.keywords,
                [&](const Dict::Entry& entry) { return entry.key.text() == name.text(); });
  return value;
}

}  // namespace

Macro::Macro(const MacroDefinition& definition, const Frame& home, const Syntax& syntax,
             const Evaluator& evaluator, Render render)
    : definition_(definition),
      home_(home.weak_from_this()),
      syntax_(syntax),
      evaluator_(evaluator),
      render_(std::move(render)) {}

std::optional<Value> Macro::attribute(const String& name) {
  unsupported(fmt::format("reading '{}' of a macro", name.text()));
}

Value Macro::call(const Arguments& arguments) {
  const std::shared_ptr<const Frame> home = home_.lock();
  if (!home) unsupported("calling a macro after the end of the block that defines it");
  const std::shared_ptr<Frame> frame = Frame::open(*definition_.block, home.get());

  const std::vector<MacroDefinition::Parameter>& parameters = definition_.parameters;
  const size_t by_position = std::min(parameters.size(), arguments.positional.size());
  Arguments extras = arguments.without_first(by_position);
  std::vector<MacroDefinition::Parameter> omitted;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const String& name = syntax_.name_of(parameters[i].name);
    const std::optional<Value> given =
        i < by_position ? arguments.positional[i] : take_keyword(extras, name);
    if (!given && parameters[i].fallback != nullptr) omitted.push_back(parameters[i]);
    frame->set(parameters[i].name, given.value_or(Undefined{name}));
  }
  bind_extras(std::move(extras), *frame);
  // A default can use the other parameters.
  for (const auto& [name, fallback] : omitted)
    frame->set(name, evaluator_.evaluate(fallback, *frame));
  return render_(definition_.block->body, *frame);
}

bool Macro::has_parameter(Symbol name) const {
  return std::ranges::count(definition_.parameters, name, &MacroDefinition::Parameter::name) > 0;
}

void Macro::bind_extras(Arguments extras, Frame& frame) const {
  const Block& block = *definition_.block;
  const String& name = syntax_.name_of(definition_.name);
  if (block.reads_caller && !has_parameter(Symbol::caller)) {
    const String& caller = syntax_.name_of(Symbol::caller);
    frame.set(Symbol::caller, take_keyword(extras, caller).value_or(Undefined{caller}));
  }
  if (block.reads_kwargs && !has_parameter(Symbol::kwargs)) {
    frame.set(Symbol::kwargs, extras.keywords_as_dict());
  } else if (!extras.keywords.empty()) {
    throw Fault("the macro '{}' takes no argument '{}'", name.text(),
                extras.keywords[0].key.text());
  }
  if (block.reads_varargs && !has_parameter(Symbol::varargs)) {
    frame.set(Symbol::varargs, make_tuple(std::move(extras.positional)));
  } else if (!extras.positional.empty()) {
    throw Fault("the macro '{}' takes at most {} arguments", name.text(),
                definition_.parameters.size());
  }
}

}  // namespace quire::text::jinja
