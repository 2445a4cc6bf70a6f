#pragma once

#include "text/jinja/value.h"

namespace quire::text::jinja {

bool is_iterable(const Value& value);

// The items of a sequence, the characters of a string or the keys of a dict.
Generator iterate(const Value& iterable);

std::vector<Value> take(const Generator& next, size_t limit);
std::vector<Value> collect(const Value& iterable);

// The items of something that must have exactly `count`.
std::vector<Value> unpack(const Value& iterable, size_t count);

size_t length(const Value& value);

// `kind` is keys, values or items.
Value dict_view(const Dict& dict, Sequence::Kind kind);

// A Python generator: true even when empty, without a length, and good for one pass. `start` runs
// when the first item is asked for. `depth` is that of a container of whatever `start` holds.
Value make_iterator(int depth, std::function<Generator()> start);

}  // namespace quire::text::jinja
