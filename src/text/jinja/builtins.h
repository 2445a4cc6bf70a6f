#pragma once

// Filters, tests and methods.

#include "text/jinja/arguments.h"

namespace quire::text::jinja {

using Builtin = Value (*)(const Value& subject, const Arguments& arguments);
using BuiltinTable = std::unordered_map<std::string_view, Builtin>;

// Null if Jinja has no such filter or test.
Builtin find_filter(std::string_view name);
Builtin find_test(std::string_view name);

// The method, bound to `owner`. Methods that would change a list or a dict are undefined, as they
// are in Jinja's immutable sandbox.
std::optional<Value> find_method(const Value& owner, const String& name);

const BuiltinTable& text_filters();
const BuiltinTable& sequence_filters();
const BuiltinTable& string_methods();  // Null for a method that is not supported.

// Makes a builtin of a function that takes its subject alone.
template <auto function>
Value without_arguments(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return function(subject);
}

// Calls a string method on the subject, which is first turned into a string.
Value call_on_text(std::string_view method, const Value& subject, const Arguments& arguments);

}  // namespace quire::text::jinja
