#include "text/jinja/evaluator.h"

#include "text/jinja/access.h"
#include "text/jinja/globals.h"
#include "text/jinja/iteration.h"

namespace quire::text::jinja {

using namespace expression;

namespace {

void add_keyword(Arguments& arguments, const String& name, Value value) {
  if (arguments.keyword(name.text()) != nullptr) {
    throw Fault("the argument '{}' is given twice", name.text());
  }
  arguments.keywords.push_back({name, std::move(value)});
}

}  // namespace

struct Evaluator::Visitor {
  Value value(Operand operand) const { return evaluator.evaluate(operand, frame); }

  Value operator()(const Constant& node) const { return node.value; }
  Value operator()(const Variable& node) const { return evaluator.look_up(node.name, frame); }
  Value operator()(const Attribute& node) const {
    return get_attribute(value(node.owner), node.name);
  }
  Value operator()(const Unary& node) const { return node.apply(value(node.operand)); }
  Value operator()(const Failure& node) const { throw Fault("{}", node.message); }

  Value operator()(const SequenceLiteral& node) const {
    std::vector<Value> items;
    items.reserve(node.items.size());
    for (const Operand item : node.items) items.push_back(value(item));
    return Sequence(std::move(items), node.kind);
  }

  Value operator()(const DictLiteral& node) const {
    auto dict = std::make_shared<Dict>();
    for (const auto& [key, item] : node.entries) {
      Value computed_key = value(key);
      dict->set(std::move(computed_key), value(item));
    }
    return dict;
  }

  Value operator()(const Slice& node) const {
    const std::array parts{value(node.owner), value(node.start), value(node.stop),
                           value(node.step)};
    return get_slice(parts[0], parts[1], parts[2], parts[3]);
  }

  Value operator()(const Binary& node) const {
    const Value left = value(node.left);
    return node.apply(left, value(node.right));
  }

  Value operator()(const ShortCircuit& node) const {
    Value left = value(node.left);
    if (left.truth() == node.stops_at) return left;
    return value(node.right);
  }

  Value operator()(const Comparison& node) const {
    Value left = value(node.first);
    for (const auto& [relation, operand] : node.links) {
      Value right = value(operand);
      if (!relation(left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value operator()(const Conditional& node) const {
    return value(value(node.condition).truth() ? node.if_true : node.if_false);
  }

  Value operator()(const Call& node) const {
    const Value callee = value(node.callee);
    return call(callee, evaluator.evaluate(node.arguments, frame));
  }

  Value operator()(const Application& node) const {
    const Value subject = value(node.subject);
    return node.builtin(subject, evaluator.evaluate(node.arguments, frame));
  }

  const Evaluator& evaluator;
  const Frame& frame;
};

Evaluator::Evaluator(const Syntax& syntax, const Dict& variables, Namespaces& namespaces)
    : syntax_(syntax) {
  globals_.reserve(syntax.names.size());
  for (const String& name : syntax.names) {
    const Value* given = variables.find(name);
    globals_.push_back(given != nullptr ? *given : find_global(name, namespaces));
  }
}

Value Evaluator::evaluate(Operand expression, const Frame& frame) const {
  try {
    const Nesting nesting;
    return std::visit(Visitor{*this, frame}, expression->node);
  } catch (const Fault& fault) {
    fail_at(syntax_.origin, expression->line, fault);
  }
}

Arguments Evaluator::evaluate(const ArgumentList& list, const Frame& frame) const {
  Arguments arguments;
  for (const Operand operand : list.positional)
    arguments.positional.push_back(evaluate(operand, frame));
  if (list.starred != nullptr) {
    for (Value& item : collect(evaluate(list.starred, frame)))
      arguments.positional.push_back(std::move(item));
  }
  for (const auto& [name, operand] : list.keywords)
    add_keyword(arguments, name, evaluate(operand, frame));
  if (list.double_starred != nullptr) {
    const Value dict = evaluate(list.double_starred, frame);
    for (const auto& [name, value] : dict.dict().entries())
      add_keyword(arguments, name.string(), value);
  }
  return arguments;
}

Value Evaluator::look_up(Symbol name, const Frame& frame) const {
  const std::optional<Value>* local = frame.find(name);
  if (local == nullptr) return globals_[static_cast<size_t>(name)];
  return *local ? **local : Undefined{syntax_.name_of(name)};
}

Value call(const Value& callee, const Arguments& arguments) {
  if (callee.if_object() == nullptr) callee.reject("something to call");
  const Reservation reservation(arguments.positional.size() * sizeof(Value));
  return callee.if_object()->call(arguments);
}

}  // namespace quire::text::jinja
