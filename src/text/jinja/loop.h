#pragma once

#include <deque>

#include "text/jinja/namespace.h"

namespace quire::text::jinja {

// The `loop` variable. Like Jinja's, it reads ahead only when asked about what is to come, which a
// loop's condition can observe.
class Loop final : public Object {
 public:
  using Recursion = std::function<Value(const Value& iterable)>;

  struct Source {
    Generator items;
    int depth;                   // As for any Object.
    std::optional<size_t> size;  // If it is known without reading.
  };

  // `recursion` is empty unless the loop is recursive.
  Loop(Source source, size_t level, Recursion recursion, Namespaces& namespaces);

  // Moves to the next item. Null at the end.
  const Value* advance();

  // A template can keep `loop` in a namespace, but its source ends with the statement.
  void close();

  const char* type_name() const override { return "loop"; }
  std::optional<Value> attribute(const String& name) override;
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override;
  bool is_iterable() const override { return true; }

 private:
  bool read_ahead();
  const Value* peek();
  size_t size();
  Value cycle(const Arguments& arguments) const;
  Value changed(const Arguments& arguments);

  Source source_;
  size_t level_;
  Recursion recursion_;
  Namespaces& namespaces_;
  std::shared_ptr<Namespace> memory_;  // For changed(), whose arguments might include this loop.
  std::deque<Value> ahead_;
  Reservation reservation_;
  Value previous_;
  Value current_;
  size_t index_ = 0;  // From one.
  bool closed_ = false;
};

}  // namespace quire::text::jinja
