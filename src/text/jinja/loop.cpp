#include "text/jinja/loop.h"

#include "text/jinja/arguments.h"
#include "text/jinja/comparison.h"

namespace quire::text::jinja {

Loop::Loop(Source source, size_t level, Recursion recursion, Namespaces& namespaces)
    : Object(source.depth),
      source_(std::move(source)),
      level_(level),
      recursion_(std::move(recursion)),
      namespaces_(namespaces) {}

const Value* Loop::advance() {
  std::optional<Value> item = ahead_.empty() ? source_.items() : std::move(ahead_.front());
  if (!item) return nullptr;
  if (!ahead_.empty()) ahead_.pop_front();
  previous_ = std::exchange(current_, std::move(*item));
  ++index_;
  return &current_;
}

void Loop::close() { closed_ = true; }

bool Loop::read_ahead() {
  if (closed_) unsupported("looking ahead in a loop that has ended");
  std::optional<Value> item = source_.items();
  if (!item) return false;
  reservation_.add(sizeof(Value));
  ahead_.push_back(std::move(*item));
  return true;
}

const Value* Loop::peek() { return !ahead_.empty() || read_ahead() ? &ahead_.front() : nullptr; }

size_t Loop::size() {
  while (!source_.size) {
    if (!read_ahead()) source_.size = index_ + ahead_.size();
  }
  return *source_.size;
}

std::optional<Value> Loop::attribute(const String& name) {
  const std::string_view key = name.text();
  if (key == "index") return index_;
  if (key == "index0") return index_ - 1;
  if (key == "first") return index_ == 1;
  if (key == "last") return source_.size ? index_ == *source_.size : peek() == nullptr;
  if (key == "length") return size();
  if (key == "revindex") return size() - index_ + 1;
  if (key == "revindex0") return size() - index_;
  if (key == "depth") return level_ + 1;
  if (key == "depth0") return level_;
  if (key == "previtem" && index_ > 1) return previous_;
  if (key == "nextitem" && peek() != nullptr) return *peek();
  if (key != "cycle" && key != "changed") return std::nullopt;
  const auto method = [this, owner = shared_from_this(),
                       cycles = key == "cycle"](const Arguments& arguments) {
    if (!arguments.keywords.empty()) throw Fault("a loop's methods take no keyword arguments");
    return cycles ? cycle(arguments) : changed(arguments);
  };
  return make_function(method, depth() + 1);
}

Value Loop::call(const Arguments& arguments) {
  if (!recursion_) throw Fault("only a loop that is marked 'recursive' can be called");
  if (closed_) unsupported("calling a loop that has ended");
  return recursion_(arguments.only("iterable"));
}

Value Loop::cycle(const Arguments& arguments) const {
  if (arguments.positional.empty()) throw Fault("there are no items to cycle through");
  return arguments.positional[(index_ - 1) % arguments.positional.size()];
}

Value Loop::changed(const Arguments& arguments) {
  if (!memory_) memory_ = namespaces_.make();
  const String key("last");
  const Value values = make_tuple(arguments.positional);
  const bool differs = !equal(memory_->attribute(key).value_or(None()), values);
  memory_->set(key, values);
  return differs;
}

}  // namespace quire::text::jinja
