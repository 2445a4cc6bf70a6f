#pragma once

#include "text/jinja/value.h"

namespace quire::text::jinja {

// The `attribute` argument of a filter: None for the item itself, an index, or a path such as
// "function.name".
class ItemKey {
 public:
  // Unless it is None, `fallback` stands in for what is undefined.
  explicit ItemKey(const Value& attribute, bool case_sensitive = true, Value fallback = None());

  Value operator()(Value item) const;

 private:
  Sequence path_;
  bool case_sensitive_;
  Value fallback_;
};

// Stable, also in reverse.
std::vector<Value> sorted_by(std::span<const Value> items,
                             const std::function<Value(const Value&)>& key, bool reverse = false);

}  // namespace quire::text::jinja
