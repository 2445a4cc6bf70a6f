// The methods of lists and dicts, and the search for any method.

#include <algorithm>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/comparison.h"
#include "text/jinja/iteration.h"

namespace quire::text::jinja {
namespace {

Value get(const Value& subject, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind({{"key"}, {"default", None()}});
  const Value* value = subject.dict().find(key);
  return value != nullptr ? *value : fallback;
}

template <Sequence::Kind kind>
Value view(const Value& subject) {
  return dict_view(subject.dict(), kind);
}

Value copy_dict(const Value& subject) {
  auto copy = std::make_shared<Dict>();
  for (const auto& [key, value] : subject.dict().entries()) copy->set(key, value);
  return copy;
}

Value count(const Value& subject, const Arguments& arguments) {
  const Value sought = arguments.only("value");
  return std::ranges::count_if(subject.if_sequence()->items(),
                               [&](const Value& item) { return equal(item, sought); });
}

Value index(const Value& subject, const Arguments& arguments) {
  const auto [sought, start, stop] = arguments.bind({{"value"}, {"start", 0}, {"stop", None()}});
  const std::span<const Value> items = subject.if_sequence()->items();
  const size_t end = length(get_slice(subject, None(), stop, None()));
  for (size_t i = length(get_slice(subject, None(), start, None())); i < end; ++i) {
    if (equal(items[i], sought)) return i;
  }
  throw Fault("the item is not in the {}", subject.type_name());
}

// As in string_methods(), null stands for a method that Python has and this engine lacks.
const BuiltinTable* methods_of(const Value& owner) {
  static const BuiltinTable dict = {
      {"copy", without_arguments<copy_dict>},
      {"fromkeys", nullptr},
      {"get", get},
      {"items", without_arguments<view<Sequence::Kind::items>>},
      {"keys", without_arguments<view<Sequence::Kind::keys>>},
      {"values", without_arguments<view<Sequence::Kind::values>>},
  };
  static const BuiltinTable list = {
      {"copy", without_arguments<collect>}, {"count", count}, {"index", index}};
  static const BuiltinTable tuple = {{"count", count}, {"index", index}};
  if (owner.if_dict()) return &dict;
  if (owner.if_string()) return &string_methods();
  if (!owner.if_sequence() || owner.if_sequence()->is_view()) return nullptr;
  return owner.if_sequence(Sequence::Kind::list) ? &list : &tuple;
}

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool would_modify(const Value& owner, std::string_view name) {
  if (owner.if_dict()) return is_one_of(name, {"clear", "pop", "popitem", "setdefault", "update"});
  return owner.if_sequence(Sequence::Kind::list) &&
         is_one_of(name,
                   {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"});
}

bool is_unsupported_attribute(const Value& owner, std::string_view name) {
  if (owner.if_sequence(Sequence::Kind::range)) return is_one_of(name, {"start", "stop", "step"});
  return owner.is_number() &&
         is_one_of(name, {"as_integer_ratio", "bit_count", "bit_length", "conjugate", "denominator",
                          "hex", "imag", "is_integer", "numerator", "real", "to_bytes"});
}

}  // namespace

std::optional<Value> find_method(const Value& owner, const String& name) {
  if (would_modify(owner, name.text())) return Undefined{name, "read-only"};
  if (is_unsupported_attribute(owner, name.text())) {
    unsupported(fmt::format("{}.{}", owner.type_name(), name.text()));
  }
  const BuiltinTable* table = methods_of(owner);
  if (table == nullptr) return std::nullopt;
  const auto found = table->find(name.text());
  if (found == table->end()) return std::nullopt;
  const auto call = [owner, found](const Arguments& arguments) {
    if (found->second == nullptr)
      unsupported(fmt::format("{}.{}", owner.type_name(), found->first));
    return found->second(owner, arguments);
  };
  return make_function(call, depth_around({&owner, 1}));
}

}  // namespace quire::text::jinja
