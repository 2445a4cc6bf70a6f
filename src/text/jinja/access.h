#pragma once

#include "text/jinja/value.h"

namespace quire::text::jinja {

// `owner.name`: an attribute or method, or failing that an item.
Value get_attribute(const Value& owner, const String& name);

// An attribute or method, and never an item.
Value get_attribute_only(const Value& owner, const String& name);

// `owner[key]`: an item, or failing that an attribute or method.
Value get_item(const Value& owner, const Value& key);

// `owner[start:stop:step]`, with None for a part that is left out.
Value get_slice(const Value& owner, const Value& start, const Value& stop, const Value& step);

}  // namespace quire::text::jinja
