#include "text/jinja/parser.h"

#include "base/utf8.h"
#include "text/jinja/expression_parser.h"

namespace quire::text::jinja {
namespace {

using namespace statement;
using Kind = Token::Kind;
using Node = decltype(Statement::node);
using Words = std::initializer_list<std::string_view>;

constexpr size_t kMaxSource = size_t{1} << 20;

class Parser {
 public:
  Parser(TokenStream& tokens, Syntax& syntax)
      : tokens_(tokens), syntax_(syntax), scopes_(syntax), expressions_(tokens, scopes_, syntax) {}

  void run() {
    scopes_.current().block->body = parse_statements({});
    scopes_.finish();
  }

  void check_builtins() const { expressions_.check_builtins(); }

 private:
  bool at_any(Words words) const {
    return std::ranges::any_of(words, [&](std::string_view word) { return tokens_.at(word); });
  }

  // Stops at the name of one of the closing tags, or with none at the end of the template.
  Body parse_statements(Words closers) {
    const Nesting nesting;
    Body body;
    while (!tokens_.at(Kind::end)) {
      const int line = tokens_.line();
      const bool is_tag = tokens_.skip(Kind::tag_begin);
      if (is_tag && at_any(closers)) return body;
      syntax_.statements.push_back({is_tag ? parse_tag() : parse_text_or_output(), line});
      body.push_back(&syntax_.statements.back());
    }
    if (closers.size() > 0) tokens_.unexpected(fmt::format("'{}'", *closers.begin()));
    return body;
  }

  Body parse_body(Words closers) {
    tokens_.skip(":");
    tokens_.expect(Kind::tag_end, "'%}'");
    return parse_statements(closers);
  }

  const Block* parse_block(Scopes::Scope& scope, Words closers) {
    scopes_.enter(scope);
    scope.block->body = parse_body(closers);
    scopes_.leave();
    return scope.block;
  }

  const Block* parse_closed_block(Scopes::Scope& scope, std::string_view closer) {
    const Block* block = parse_block(scope, {closer});
    tokens_.take();
    return block;
  }

  Scopes::Scope& make_function_scope() {
    Scopes::Scope& scope = scopes_.make_child();
    scope.within_loop = false;
    return scope;
  }

  Node parse_text_or_output() {
    if (!tokens_.skip(Kind::output_begin)) return Text{tokens_.take()};
    const Output output{expressions_.parse_tuple()};
    tokens_.expect(Kind::output_end, "'}}'");
    return output;
  }

  Node parse_tag() {
    const Nesting nesting;
    Node node = parse_tag_named(tokens_.expect_name());
    tokens_.expect(Kind::tag_end, "'%}'");
    return node;
  }

  Node parse_tag_named(const std::string& name) {
    if (name == "if") return parse_if();
    if (name == "for") return parse_for();
    if (name == "set") return parse_set();
    if (name == "macro") return parse_macro();
    if (name == "call") return parse_call_block();
    if (name == "with") return parse_with();
    if (name == "filter") return parse_capture(std::nullopt, "endfilter");
    if (name == "print") return Output{expressions_.parse()};
    // transformers uses this tag to find the assistant's tokens. It changes no text.
    if (name == "generation")
      return With{{}, parse_closed_block(make_function_scope(), "endgeneration")};
    if (name == "break" || name == "continue") {
      if (!scopes_.current().within_loop) throw Fault("'{}' is outside a loop", name);
      return name == "break" ? Flow::break_loop : Flow::continue_loop;
    }
    for (const char* known : {"autoescape", "block", "extends", "from", "import", "include"}) {
      if (name == known) unsupported(fmt::format("the tag '{}'", name));
    }
    throw Fault("unexpected tag '{}'", name);
  }

  Node parse_if() {
    If node;
    ++scopes_.current().open_branches;
    do {
      const Operand condition = expressions_.parse_tuple(false);
      node.branches.emplace_back(condition, parse_body({"endif", "elif", "else"}));
    } while (tokens_.skip("elif"));
    if (tokens_.skip("else")) node.otherwise = parse_body({"endif"});
    tokens_.take();
    --scopes_.current().open_branches;
    return node;
  }

  Node parse_for() {
    For node{parse_target(false)};
    tokens_.expect("in");
    node.iterable = expressions_.parse_tuple(false);
    if (tokens_.skip("if")) {
      scopes_.enter(scopes_.make_child());
      node.condition = expressions_.parse();
      scopes_.leave();
    }
    node.recursive = tokens_.skip("recursive");
    Scopes::Scope& scope = scopes_.make_child();
    scope.within_loop = true;
    scope.mentioned.insert(Symbol::loop);
    ++open_loops_;
    declare(node.target, scope);
    node.block = parse_block(scope, {"endfor", "else"});
    if (tokens_.skip("else")) {
      node.otherwise =
          parse_block(node.recursive ? make_function_scope() : scopes_.make_child(), {"endfor"});
    }
    --open_loops_;
    tokens_.take();
    return node;
  }

  Node parse_set() {
    const Target target = parse_target(true);
    Node node = tokens_.skip("=") ? Set{target, expressions_.parse_tuple()}
                                  : parse_capture(target, "endset");
    note_assignment(target);
    return node;
  }

  Node parse_capture(std::optional<Target> target, std::string_view closer) {
    const Operand result = expressions_.parse_block_filters(!target);
    return Capture{std::move(target), result, parse_closed_block(scopes_.make_child(), closer)};
  }

  Node parse_with() {
    With node{};
    Scopes::Scope& scope = scopes_.make_child();
    while (!tokens_.at(Kind::tag_end)) {
      if (!node.bindings.empty()) tokens_.expect(",");
      Target target = parse_target(false);
      declare(target, scope);
      tokens_.expect("=");
      node.bindings.push_back({std::move(target), expressions_.parse()});
    }
    node.block = parse_closed_block(scope, "endwith");
    return node;
  }

  Node parse_macro() {
    Scopes::Scope& scope = make_function_scope();
    MacroDefinition macro{parse_new_name(), parse_parameters(scope),
                          parse_closed_block(scope, "endmacro")};
    scopes_.note_write(macro.name);
    return macro;
  }

  Node parse_call_block() {
    Scopes::Scope& scope = make_function_scope();
    MacroDefinition caller{Symbol::caller};
    if (tokens_.at("(")) caller.parameters = parse_parameters(scope);
    const auto* call = std::get_if<expression::Call>(&expressions_.parse()->node);
    if (call == nullptr) throw Fault("'call' needs a call");
    caller.block = parse_closed_block(scope, "endcall");
    return CallBlock{call, std::move(caller)};
  }

  std::vector<MacroDefinition::Parameter> parse_parameters(Scopes::Scope& scope) {
    std::vector<MacroDefinition::Parameter> parameters;
    std::unordered_set<Symbol> names;
    tokens_.expect("(");
    scopes_.enter(scope);
    tokens_.read_list(")", [&] {
      const Symbol name = parse_new_name();
      if (!names.insert(name).second) throw Fault("two parameters have the same name");
      const Operand fallback = tokens_.skip("=") ? expressions_.parse() : nullptr;
      if (fallback == nullptr && !parameters.empty() && parameters.back().fallback != nullptr) {
        throw Fault("a parameter without a default follows one with a default");
      }
      parameters.push_back({name, fallback});
    });
    scopes_.leave();
    scope.mentioned.merge(names);
    return parameters;
  }

  Symbol parse_new_name() {
    if (at_any({"true", "false", "none", "True", "False", "None"}))
      tokens_.unexpected("a variable");
    return scopes_.intern(tokens_.expect_name());
  }

  Target parse_target(bool allow_attribute) {
    const Nesting nesting;
    Target tuple;
    do {
      if (tokens_.at(")")) break;
      tuple.parts.push_back(parse_single_target(allow_attribute));
      if (tuple.parts.size() == 1 && !tokens_.at(",")) return std::move(tuple.parts[0]);
    } while (tokens_.skip(","));
    return tuple;
  }

  Target parse_single_target(bool allow_attribute) {
    if (tokens_.skip("(")) {
      Target inner = parse_target(false);
      tokens_.expect(")");
      return inner;
    }
    Target target{parse_new_name()};
    if (allow_attribute && tokens_.skip(".")) target.attribute = String(tokens_.expect_name());
    return target;
  }

  void check_assignable(Symbol name) const {
    if (name == Symbol::loop && open_loops_ > 0) throw Fault("'loop' cannot be assigned in a loop");
  }

  void declare(const Target& target, Scopes::Scope& scope) const {
    for (const Target& part : target.parts) declare(part, scope);
    if (!target.name) return;
    check_assignable(*target.name);
    scope.mentioned.insert(*target.name);
  }

  void note_assignment(const Target& target) {
    for (const Target& part : target.parts) note_assignment(part);
    if (target.attribute) {
      scopes_.note_read(*target.name);
    } else if (target.name) {
      check_assignable(*target.name);
      scopes_.note_write(*target.name);
    }
  }

  TokenStream& tokens_;
  Syntax& syntax_;
  Scopes scopes_;
  ExpressionParser expressions_;
  int open_loops_ = 0;
};

}  // namespace

std::unique_ptr<const Syntax> parse(std::string_view source, std::string origin) {
  if (source.size() > kMaxSource) throw Error("{} is larger than {} MiB", origin, kMaxSource >> 20);
  if (!utf8::is_valid(source)) throw Error("{} is not valid UTF-8", origin);
  auto syntax = std::make_unique<Syntax>();
  syntax->origin = std::move(origin);
  TokenStream tokens(tokenize(source, syntax->origin));
  Parser parser(tokens, *syntax);
  try {
    parser.run();
  } catch (const Fault& fault) {
    fail_at(syntax->origin, tokens.line(), fault);
  }
  parser.check_builtins();
  return syntax;
}

}  // namespace quire::text::jinja
