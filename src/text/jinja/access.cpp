#include "text/jinja/access.h"

#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/iteration.h"
#include "text/jinja/printing.h"
#include "text/jinja/unicode.h"

namespace quire::text::jinja {
namespace {

bool has_positions(const Value& value) {
  return value.if_string() || (value.if_sequence() && !value.if_sequence()->is_view());
}

std::optional<Value> find_attribute(const Value& owner, const String& name) {
  if (Object* object = owner.if_object()) return object->attribute(name);
  if (const Sequence* group = owner.if_sequence(); group != nullptr && group->is_group()) {
    if (name.text() == "grouper") return group->items()[0];
    if (name.text() == "list") return group->items()[1];
  }
  return find_method(owner, name);
}

// A key that is, or holds, a list or a dict matches nothing.
bool can_be_key(const Value& key) {
  const Nesting nesting;
  if (const Sequence* tuple = key.if_sequence(Sequence::Kind::tuple)) {
    return std::ranges::all_of(tuple->items(), can_be_key);
  }
  return key.if_sequence(Sequence::Kind::range) || (!key.if_sequence() && !key.if_dict());
}

std::optional<Value> find_item(const Value& owner, const Value& key) {
  if (const Dict* dict = owner.if_dict()) {
    const Value* value = can_be_key(key) ? dict->find(key) : nullptr;
    return value != nullptr ? std::optional(*value) : std::nullopt;
  }
  if (!key.is_integer() || !has_positions(owner)) return std::nullopt;
  const Integer size = length(owner);
  const Integer position = key.integer() < 0 ? key.integer() + size : key.integer();
  if (position < 0 || position >= size) return std::nullopt;
  if (const String* string = owner.if_string()) return string->substring(position, 1);
  return owner.if_sequence()->items()[position];
}

Value missing(const Value& owner, const Value& key) {
  const bool nameable = key.if_string() || key.is_number();
  return Undefined{nameable ? to_string(key) : String(), owner.type_name()};
}

struct Selection {
  Integer first;
  Integer step;
  size_t count;
};

Selection select(Integer size, const Value& start, const Value& stop, Integer step) {
  if (step == 0) throw Fault("the step of a slice is zero");
  const Integer low = step > 0 ? 0 : -1;
  const Integer high = low + size;
  const auto resolve = [&](const Value& bound, Integer fallback) {
    if (bound.is_none()) return fallback;
    return std::clamp(bound.integer() < 0 ? bound.integer() + size : bound.integer(), low, high);
  };
  const Integer first = resolve(start, step > 0 ? low : high);
  const Integer end = resolve(stop, step > 0 ? high : low);
  const Integer count = (end - first + step + (step > 0 ? -1 : 1)) / step;
  return {first, step, static_cast<size_t>(std::max<Integer>(count, 0))};
}

template <typename Result>
Result pick(const auto& items, const Selection& selection) {
  Result result;
  result.reserve(selection.count);
  for (size_t i = 0; i < selection.count; ++i) {
    result.push_back(items[static_cast<size_t>(selection.first + i * selection.step)]);
  }
  return result;
}

}  // namespace

Value get_attribute(const Value& owner, const String& name) {
  owner.require_defined();
  if (auto attribute = find_attribute(owner, name)) return std::move(*attribute);
  if (auto item = find_item(owner, name)) return std::move(*item);
  return missing(owner, name);
}

Value get_attribute_only(const Value& owner, const String& name) {
  owner.require_defined();
  return find_attribute(owner, name).value_or(missing(owner, name));
}

Value get_item(const Value& owner, const Value& key) {
  owner.require_defined();
  if (auto item = find_item(owner, key)) return std::move(*item);
  return key.if_string() ? get_attribute_only(owner, key.string()) : missing(owner, key);
}

Value get_slice(const Value& owner, const Value& start, const Value& stop, const Value& step) {
  if (!has_positions(owner)) owner.reject("a string or list to slice");
  const Selection selection =
      select(length(owner), start, stop, step.is_none() ? 1 : step.integer());
  if (const String* string = owner.if_string()) {
    if (selection.step == 1) return string->substring(selection.first, selection.count);
    return String(encode(pick<std::u32string>(decode(string->text()), selection)),
                  string->is_markup());
  }
  const Sequence& sequence = *owner.if_sequence();
  if (selection.step == 1) return sequence.subsequence(selection.first, selection.count);
  return Sequence(pick<std::vector<Value>>(sequence.items(), selection), sequence.kind());
}

}  // namespace quire::text::jinja
