#include "text/jinja/expression_parser.h"

#include "text/jinja/access.h"
#include "text/jinja/numbers.h"

namespace quire::text::jinja {
namespace {

using namespace expression;
using Kind = Token::Kind;

struct InfixOperator {
  std::string_view symbol;
  size_t level;  // A higher level binds more tightly. In Jinja all bind to the left, even **.
  BinaryOperator apply;
};

constexpr size_t kLevels = 4;
constexpr InfixOperator kInfixOperators[] = {
    {"+", 0, add},    {"-", 0, subtract},      {"~", 1, concatenate}, {"*", 2, multiply},
    {"/", 2, divide}, {"//", 2, floor_divide}, {"%", 2, modulo},      {"**", 3, power}};

// A test may take one argument without brackets.
bool at_bare_argument(const TokenStream& tokens) {
  if (tokens.at(Kind::name)) return !tokens.at("else") && !tokens.at("or") && !tokens.at("and");
  return tokens.at(Kind::string) || tokens.at(Kind::integer) || tokens.at(Kind::real) ||
         tokens.at("[") || tokens.at("{");
}

}  // namespace

Operand ExpressionParser::make(decltype(Expression::node) node, int line) {
  syntax_.expressions.push_back({std::move(node), line});
  return &syntax_.expressions.back();
}

Operand ExpressionParser::constant(Value value) {
  return make(Constant{std::move(value)}, tokens_.line());
}

Operand ExpressionParser::parse() {
  const Nesting nesting;
  const int line = tokens_.line();
  const size_t unknown_before = unknown_builtins_.size();
  Operand result = parse_or();
  while (tokens_.skip("if")) {
    const Operand condition = parse_or();
    const Operand otherwise = tokens_.skip("else") ? parse() : constant(Value());
    result = make(Conditional{condition, result, otherwise}, line);
    unknown_builtins_.resize(unknown_before);
  }
  return result;
}

bool ExpressionParser::at_tuple_end() const {
  return tokens_.at(Kind::output_end) || tokens_.at(Kind::tag_end) || tokens_.at(")");
}

Operand ExpressionParser::parse_tuple(bool allow_conditional) {
  const int line = tokens_.line();
  std::vector<Operand> items{allow_conditional ? parse() : parse_or()};
  if (!tokens_.at(",")) return items[0];
  while (tokens_.skip(",") && !at_tuple_end()) {
    items.push_back(allow_conditional ? parse() : parse_or());
  }
  return make(SequenceLiteral{Sequence::Kind::tuple, std::move(items)}, line);
}

Operand ExpressionParser::parse_or() {
  Operand left = parse_and();
  while (tokens_.skip("or")) left = make(ShortCircuit{true, left, parse_and()}, left->line);
  return left;
}

Operand ExpressionParser::parse_and() {
  Operand left = parse_not();
  while (tokens_.skip("and")) left = make(ShortCircuit{false, left, parse_not()}, left->line);
  return left;
}

Operand ExpressionParser::parse_not() {
  const Nesting nesting;
  const int line = tokens_.line();
  return tokens_.skip("not") ? make(Unary{logical_not, parse_not()}, line) : parse_comparison();
}

Operand ExpressionParser::parse_comparison() {
  Comparison comparison{parse_binary(0)};
  const int line = tokens_.line();
  while (!tokens_.at(Kind::string)) {
    const bool negated = tokens_.at("in", 1) && tokens_.skip("not");
    const Relation relation = find_relation(negated ? "not in" : tokens_.peek().text);
    if (relation == nullptr) break;
    tokens_.take();
    comparison.links.emplace_back(relation, parse_binary(0));
  }
  return comparison.links.empty() ? comparison.first : make(std::move(comparison), line);
}

Operand ExpressionParser::parse_binary(size_t level) {
  const Nesting nesting;
  if (level == kLevels) return parse_filters_and_tests(parse_unary());
  Operand left = parse_binary(level + 1);
  while (true) {
    const int line = tokens_.line();
    const auto* infix = std::ranges::find_if(kInfixOperators, [&](const InfixOperator& each) {
      return each.level == level && tokens_.at(each.symbol);
    });
    if (infix == std::end(kInfixOperators)) return left;
    tokens_.take();
    left = make(Binary{infix->apply, left, parse_binary(level + 1)}, line);
  }
}

Operand ExpressionParser::parse_unary() {
  const Nesting nesting;
  const int line = tokens_.line();
  if (tokens_.skip("-")) return make(Unary{negate, parse_unary()}, line);
  if (tokens_.skip("+")) return make(Unary{unary_plus, parse_unary()}, line);
  return parse_postfix(parse_primary());
}

Operand ExpressionParser::parse_primary() {
  const Nesting nesting;
  const int line = tokens_.line();
  if (tokens_.at(Kind::name)) return parse_name();
  if (tokens_.skip("{")) return parse_dict();
  if (tokens_.skip("[")) {
    SequenceLiteral list{Sequence::Kind::list};
    tokens_.read_list("]", [&] { list.items.push_back(parse()); });
    return make(std::move(list), line);
  }
  if (!tokens_.skip("(")) return parse_literal();
  const Operand inner =
      tokens_.at(")") ? make(SequenceLiteral{Sequence::Kind::tuple}, line) : parse_tuple();
  tokens_.expect(")");
  return inner;
}

Operand ExpressionParser::parse_name() {
  if (tokens_.skip("true") || tokens_.skip("True")) return constant(true);
  if (tokens_.skip("false") || tokens_.skip("False")) return constant(false);
  if (tokens_.skip("none") || tokens_.skip("None")) return constant(None());
  if (tokens_.at("self")) unsupported("'self'");
  const int line = tokens_.line();
  const Symbol name = scopes_.intern(tokens_.take());
  scopes_.note_read(name);
  return make(Variable{name}, line);
}

Operand ExpressionParser::parse_literal() {
  if (tokens_.at(Kind::integer)) return constant(*parse_integer(tokens_.take(), 0));
  if (tokens_.at(Kind::real)) return constant(*parse_float(tokens_.take()));
  std::string text = tokens_.expect(Kind::string, "an expression");
  while (tokens_.at(Kind::string)) text += tokens_.take();
  return constant(std::move(text));
}

Operand ExpressionParser::parse_dict() {
  const int line = tokens_.line();
  DictLiteral dict;
  tokens_.read_list("}", [&] {
    const Operand key = parse();
    tokens_.expect(":");
    dict.entries.emplace_back(key, parse());
  });
  return make(std::move(dict), line);
}

Operand ExpressionParser::parse_postfix(Operand owner) {
  while (true) {
    const int line = tokens_.line();
    if (tokens_.skip(".")) {
      owner = tokens_.at(Kind::integer)
                  ? make(Binary{get_item, owner, parse_literal()}, line)
                  : make(Attribute{owner, String(tokens_.expect_name())}, line);
    } else if (tokens_.skip("[")) {
      owner = parse_subscript(owner);
      tokens_.expect("]");
    } else if (tokens_.at("(")) {
      owner = make(Call{owner, parse_arguments()}, line);
    } else {
      return owner;
    }
  }
}

Operand ExpressionParser::parse_subscript(Operand owner) {
  const int line = tokens_.line();
  const auto bound = [&] {
    return tokens_.at(":") || tokens_.at("]") ? constant(None()) : parse();
  };
  const Operand start = tokens_.at(":") ? bound() : parse_tuple();
  if (!tokens_.skip(":")) return make(Binary{get_item, owner, start}, line);
  const Operand stop = bound();
  return make(Slice{owner, start, stop, tokens_.skip(":") ? bound() : constant(None())}, line);
}

Operand ExpressionParser::parse_filters_and_tests(Operand subject) {
  while (true) {
    if (tokens_.skip("|")) {
      subject = parse_filter(subject);
    } else if (tokens_.skip("is")) {
      subject = parse_test(subject);
    } else if (tokens_.at("(")) {
      subject = make(Call{subject, parse_arguments()}, subject->line);
    } else {
      return subject;
    }
  }
}

Operand ExpressionParser::parse_block_filters(bool starts_with_name) {
  Operand result = make(Variable{Symbol::captured_text}, tokens_.line());
  if (starts_with_name) result = parse_filter(result);
  while (tokens_.skip("|")) result = parse_filter(result);
  return result;
}

Operand ExpressionParser::parse_filter(Operand subject) {
  const int line = tokens_.line();
  const std::string& name = tokens_.expect_name();
  return apply("filter", name, {find_filter(name), subject, parse_arguments()}, line);
}

Operand ExpressionParser::parse_test(Operand subject) {
  const int line = tokens_.line();
  const bool negated = tokens_.skip("not");
  const std::string& name = tokens_.expect_name();
  if (tokens_.at("is")) throw Fault("tests cannot be chained with 'is'");
  const ArgumentList arguments = at_bare_argument(tokens_)
                                     ? ArgumentList{{parse_postfix(parse_primary())}}
                                     : parse_arguments();
  const Operand test = apply("test", name, {find_test(name), subject, arguments}, line);
  return negated ? make(Unary{logical_not, test}, line) : test;
}

// Jinja lets a template name a filter or test that does not exist, if it does so conditionally.
Operand ExpressionParser::apply(std::string_view kind, const std::string& name,
                                Application application, int line) {
  if (application.builtin != nullptr) return make(std::move(application), line);
  const Operand failure = make(Failure{fmt::format("there is no {} named '{}'", kind, name)}, line);
  if (scopes_.current().open_branches == 0) unknown_builtins_.push_back(failure);
  return failure;
}

void ExpressionParser::check_builtins() const {
  if (unknown_builtins_.empty()) return;
  const Expression& first = *unknown_builtins_.front();
  fail_at(syntax_.origin, first.line, Fault("{}", std::get<Failure>(first.node).message));
}

ArgumentList ExpressionParser::parse_arguments() {
  const Nesting nesting;
  ArgumentList list;
  if (tokens_.skip("(")) tokens_.read_list(")", [&] { parse_argument(list); });
  return list;
}

void ExpressionParser::parse_argument(ArgumentList& list) {
  if (list.double_starred != nullptr) throw Fault("an argument follows **");
  if (tokens_.skip("**")) {
    list.double_starred = parse();
  } else if (tokens_.at(Kind::name) && tokens_.at("=", 1)) {
    String name(tokens_.take());
    tokens_.take();
    list.keywords.emplace_back(std::move(name), parse());
  } else if (list.starred == nullptr && tokens_.skip("*")) {
    list.starred = parse();
  } else if (list.starred == nullptr && list.keywords.empty()) {
    list.positional.push_back(parse());
  } else {
    throw Fault("a positional argument comes too late");
  }
}

}  // namespace quire::text::jinja
