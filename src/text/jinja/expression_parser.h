#pragma once

#include "text/jinja/scopes.h"
#include "text/jinja/token_stream.h"

namespace quire::text::jinja {

class ExpressionParser {
 public:
  ExpressionParser(TokenStream& tokens, Scopes& scopes, Syntax& syntax)
      : tokens_(tokens), scopes_(scopes), syntax_(syntax) {}

  Operand parse();

  // One expression, or a tuple without brackets. The head of `if` or `for` allows no inline `if`.
  Operand parse_tuple(bool allow_conditional = true);

  // The filters that a `set` or `filter` block applies to its text. In a `filter` block, the first
  // has no | before it.
  Operand parse_block_filters(bool starts_with_name);

  // Throws for the first unknown filter or test that is outside every condition.
  void check_builtins() const;

 private:
  Operand parse_or();
  Operand parse_and();
  Operand parse_not();
  Operand parse_comparison();
  Operand parse_binary(size_t level);
  Operand parse_unary();
  Operand parse_primary();
  Operand parse_name();
  Operand parse_literal();
  Operand parse_dict();
  Operand parse_postfix(Operand owner);
  Operand parse_subscript(Operand owner);
  Operand parse_filters_and_tests(Operand subject);
  Operand parse_filter(Operand subject);
  Operand parse_test(Operand subject);
  ArgumentList parse_arguments();
  void parse_argument(ArgumentList& list);

  bool at_tuple_end() const;
  Operand make(decltype(Expression::node) node, int line);
  Operand constant(Value value);
  Operand apply(std::string_view kind, const std::string& name, expression::Application application,
                int line);

  TokenStream& tokens_;
  Scopes& scopes_;
  Syntax& syntax_;
  std::vector<Operand> unknown_builtins_;
};

}  // namespace quire::text::jinja
