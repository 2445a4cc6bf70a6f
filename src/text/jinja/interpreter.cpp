#include "text/jinja/interpreter.h"

#include "text/jinja/iteration.h"
#include "text/jinja/loop.h"
#include "text/jinja/macro.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace quire::text::jinja {
namespace {

using namespace statement;

class Writer {
 public:
  void write(std::string_view text) {
    reservation_.add(text.size());
    append(text_, text);
  }

  std::string take() { return std::move(text_); }

 private:
  std::string text_;
  Reservation reservation_;
};

class Interpreter {
 public:
  Interpreter(const Syntax& syntax, const Dict& variables)
      : syntax_(syntax), evaluator_(syntax, variables, namespaces_) {}

  std::string render(const Body& body, Frame& frame) {
    Writer out;
    run(body, frame, out);
    return out.take();
  }

 private:
  Flow run(const Body& body, Frame& frame, Writer& out) {
    for (const Statement* statement : body) {
      try {
        const Nesting nesting;
        const Flow flow = std::visit([&](const auto& node) { return execute(node, frame, out); },
                                     statement->node);
        if (flow != Flow::proceed) return flow;
      } catch (const Fault& fault) {
        fail_at(syntax_.origin, statement->line, fault);
      }
    }
    return Flow::proceed;
  }

  static Flow execute(Flow flow, Frame& /*frame*/, Writer& /*out*/) { return flow; }

  static Flow execute(const Text& node, Frame& /*frame*/, Writer& out) {
    out.write(node.text);
    return Flow::proceed;
  }

  Flow execute(const Output& node, Frame& frame, Writer& out) {
    out.write(to_string(evaluator_.evaluate(node.value, frame)).text());
    return Flow::proceed;
  }

  Flow execute(const If& node, Frame& frame, Writer& out) {
    for (const auto& [condition, body] : node.branches) {
      if (evaluator_.evaluate(condition, frame).truth()) return run(body, frame, out);
    }
    return run(node.otherwise, frame, out);
  }

  Flow execute(const For& node, Frame& frame, Writer& out) {
    return run_loop(node, evaluator_.evaluate(node.iterable, frame), 0, frame, out);
  }

  Flow execute(const Set& node, Frame& frame, Writer& /*out*/) {
    assign(node.target, evaluator_.evaluate(node.value, frame), frame);
    return Flow::proceed;
  }

  Flow execute(const Capture& node, Frame& frame, Writer& out) {
    const std::shared_ptr<Frame> inner = Frame::open(*node.block, &frame);
    Writer captured;
    if (const Flow flow = run(node.block->body, *inner, captured); flow != Flow::proceed)
      return flow;
    inner->set(Symbol::captured_text, captured.take());
    const Value result = evaluator_.evaluate(node.result, *inner);
    if (node.target) {
      assign(*node.target, result, frame);
    } else {
      out.write(result.text());
    }
    return Flow::proceed;
  }

  Flow execute(const With& node, Frame& frame, Writer& out) {
    const std::shared_ptr<Frame> inner = Frame::open(*node.block, &frame);
    for (const auto& [target, value] : node.bindings) {
      assign(target, evaluator_.evaluate(value, frame), *inner);
    }
    return run(node.block->body, *inner, out);
  }

  Flow execute(const MacroDefinition& node, Frame& frame, Writer& /*out*/) {
    frame.set(node.name, make_macro(node, frame));
    return Flow::proceed;
  }

  Flow execute(const CallBlock& node, Frame& frame, Writer& out) {
    const Value callee = evaluator_.evaluate(node.call->callee, frame);
    Arguments arguments = evaluator_.evaluate(node.call->arguments, frame);
    arguments.keywords.push_back({syntax_.name_of(Symbol::caller), make_macro(node.caller, frame)});
    out.write(call(callee, arguments).text());
    return Flow::proceed;
  }

  Value make_macro(const MacroDefinition& definition, const Frame& home) {
    const auto render_body = [this](const Body& body, Frame& frame) { return render(body, frame); };
    return {std::make_shared<Macro>(definition, home, syntax_, evaluator_, render_body)};
  }

  void assign(const Target& target, const Value& value, Frame& frame) {
    const Nesting nesting;
    if (target.attribute) {
      const Value owner = evaluator_.look_up(*target.name, frame);
      auto* space = dynamic_cast<Namespace*>(owner.if_object());
      if (space == nullptr) owner.reject("a namespace to assign to");
      space->set(*target.attribute, value);
    } else if (target.name) {
      frame.set(*target.name, value);
    } else {
      const std::vector<Value> items = unpack(value, target.parts.size());
      for (size_t i = 0; i < items.size(); ++i) assign(target.parts[i], items[i], frame);
    }
  }

  Flow run_loop(const For& node, const Value& iterable, size_t level, const Frame& frame,
                Writer& out) {
    Loop::Recursion recursion;
    if (node.recursive) {
      recursion = [this, &node, &frame, level](const Value& children) {
        Writer nested;
        run_loop(node, children, level + 1, frame, nested);
        return nested.take();
      };
    }
    const auto loop =
        std::make_shared<Loop>(loop_source(node, iterable, frame), level, recursion, namespaces_);
    const auto inner = std::make_shared<Frame>(&frame);
    // Jinja runs `else` unless some pass reached the end of the body.
    bool completed = false;
    for (Flow flow = Flow::proceed; flow != Flow::break_loop;) {
      const Value* item = loop->advance();
      if (item == nullptr) break;
      inner->restart(*node.block);
      inner->set(Symbol::loop, {loop});
      assign(node.target, *item, *inner);
      flow = run(node.block->body, *inner, out);
      completed |= flow == Flow::proceed;
    }
    loop->close();
    if (completed || node.otherwise == nullptr) return Flow::proceed;
    return run(node.otherwise->body, *Frame::open(*node.otherwise, &frame), out);
  }

  Loop::Source loop_source(const For& node, const Value& iterable, const Frame& frame) {
    Loop::Source source{iterate(iterable), depth_around({&iterable, 1})};
    if (node.condition == nullptr) {
      if (iterable.if_object() == nullptr) source.size = length(iterable);
      return source;
    }
    const Generator matches = [this, &node, &frame, next = source.items]() -> std::optional<Value> {
      Frame inner(&frame);
      while (const std::optional<Value> item = next()) {
        assign(node.target, *item, inner);
        if (evaluator_.evaluate(node.condition, inner).truth()) return repack(node.target, inner);
      }
      return std::nullopt;
    };
    // As an iterator, it refuses a condition that makes its own loop read ahead.
    source.items = iterate(make_iterator(source.depth, [matches] { return Generator(matches); }));
    return source;
  }

  // Unpacking an item for the loop's condition may have used it up.
  Value repack(const Target& target, const Frame& frame) const {
    if (target.name) return evaluator_.look_up(*target.name, frame);
    std::vector<Value> items;
    items.reserve(target.parts.size());
    for (const Target& part : target.parts) items.push_back(repack(part, frame));
    return make_tuple(std::move(items));
  }

  const Syntax& syntax_;
  Namespaces namespaces_;
  Evaluator evaluator_;
};

}  // namespace

std::string render(const Syntax& syntax, const Dict& variables, Limits limits) {
  const Budget budget(limits);
  Interpreter interpreter(syntax, variables);
  return interpreter.render(syntax.root().body, *Frame::open(syntax.root(), nullptr));
}

}  // namespace quire::text::jinja
