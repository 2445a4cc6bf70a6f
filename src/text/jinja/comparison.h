#pragma once

#include <compare>

#include "text/jinja/value.h"

namespace quire::text::jinja {

bool equal(const Value& left, const Value& right);

// Throws for values that Python does not order.
std::partial_ordering order(const Value& left, const Value& right);

// Throws for a value that cannot be a key.
size_t hash(const Value& value);

// Python's `item in container`.
bool contains(const Value& container, const Value& item);

}  // namespace quire::text::jinja
