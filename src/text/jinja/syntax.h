#pragma once

// A parsed template. Nodes point to one another, and the Syntax owns them all.

#include <deque>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace quire::text::jinja {

// The name of a variable: an index into Syntax::names. These come first.
enum class Symbol : uint32_t { loop, caller, varargs, kwargs, captured_text };

struct Expression;
struct Statement;
using Operand = const Expression*;
using Body = std::vector<const Statement*>;

struct ArgumentList {
  std::vector<Operand> positional;
  std::vector<std::pair<String, Operand>> keywords;
  Operand starred = nullptr;
  Operand double_starred = nullptr;
};

namespace expression {

struct Constant {
  Value value;
};

struct Variable {
  Symbol name;
};

struct SequenceLiteral {
  Sequence::Kind kind;
  std::vector<Operand> items;
};

struct DictLiteral {
  std::vector<std::pair<Operand, Operand>> entries;
};

struct Attribute {
  Operand owner;
  String name;
};

struct Slice {
  Operand owner, start, stop, step;
};

struct Unary {
  UnaryOperator apply;
  Operand operand;
};

struct Binary {
  BinaryOperator apply;
  Operand left, right;
};

// `or` stops at a true operand, and `and` at a false one.
struct ShortCircuit {
  bool stops_at;
  Operand left, right;
};

struct Comparison {
  Operand first;
  std::vector<std::pair<Relation, Operand>> links;
};

struct Conditional {
  Operand condition, if_true, if_false;
};

struct Call {
  Operand callee;
  ArgumentList arguments;
};

// A filter or a test.
struct Application {
  Builtin builtin;
  Operand subject;
  ArgumentList arguments;
};

// An unknown filter or test, in a branch that may never run.
struct Failure {
  std::string message;
};

}  // namespace expression

struct Expression {
  std::variant<expression::Constant, expression::Variable, expression::SequenceLiteral,
               expression::DictLiteral, expression::Attribute, expression::Slice, expression::Unary,
               expression::Binary, expression::ShortCircuit, expression::Comparison,
               expression::Conditional, expression::Call, expression::Application,
               expression::Failure>
      node;
  int line;
};

// What is assigned to: `name`, `name.attribute`, or a tuple of targets.
struct Target {
  std::optional<Symbol> name;
  std::optional<String> attribute;
  std::vector<Target> parts;
};

// Statements with variables of their own.
struct Block {
  Body body;
  // Names that are undefined until the block sets them, even if the caller supplies them.
  std::vector<Symbol> hidden;
  // A macro takes these special arguments only if it reads them.
  bool reads_caller = false;
  bool reads_varargs = false;
  bool reads_kwargs = false;
};

struct MacroDefinition {
  struct Parameter {
    Symbol name;
    Operand fallback;  // May be null.
  };

  Symbol name;
  std::vector<Parameter> parameters;
  const Block* block;
};

namespace statement {

struct Text {
  std::string text;
};

struct Output {
  Operand value;
};

struct If {
  std::vector<std::pair<Operand, Body>> branches;
  Body otherwise;
};

struct For {
  Target target;
  Operand iterable;
  Operand condition = nullptr;
  bool recursive = false;
  const Block* block = nullptr;
  const Block* otherwise = nullptr;
};

enum class Flow { proceed, break_loop, continue_loop };

struct Set {
  Target target;
  Operand value;
};

// A `set` block, or without a target a `filter` block. `result` is computed from the block's text,
// which it reads as Symbol::captured_text.
struct Capture {
  std::optional<Target> target;
  Operand result;
  const Block* block;
};

struct With {
  std::vector<Set> bindings;
  const Block* block;
};

struct CallBlock {
  const expression::Call* call;
  MacroDefinition caller;
};

}  // namespace statement

struct Statement {
  std::variant<statement::Text, statement::Output, statement::If, statement::For, statement::Flow,
               statement::Set, statement::Capture, statement::With, statement::CallBlock,
               MacroDefinition>
      node;
  int line;
};

struct Syntax {
  const String& name_of(Symbol symbol) const { return names[static_cast<size_t>(symbol)]; }
  const Block& root() const { return blocks.front(); }

  std::string origin;  // Where the template came from, for errors.
  std::vector<String> names;
  std::deque<Expression> expressions;
  std::deque<Statement> statements;
  std::deque<Block> blocks;
};

}  // namespace quire::text::jinja
