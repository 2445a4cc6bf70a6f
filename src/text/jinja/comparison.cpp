#include "text/jinja/comparison.h"

#include <algorithm>

#include "text/jinja/iteration.h"
#include "text/jinja/strings.h"

namespace quire::text::jinja {
namespace {

// A long double holds every 64-bit integer and every double exactly.
long double exact(const Value& number) {
  return number.is_float() ? number.number() : static_cast<long double>(number.integer());
}

bool equal_sequences(const Sequence& left, const Sequence& right) {
  if (left.kind() != right.kind()) return false;
  if (left.is_view()) unsupported("comparing views of dicts");
  const Nesting nesting;
  return std::ranges::equal(left.items(), right.items(), equal);
}

bool equal_dicts(const Dict& left, const Dict& right) {
  const Nesting nesting;
  return left.entries().size() == right.entries().size() &&
         std::ranges::all_of(left.entries(), [&](const Dict::Entry& entry) {
           const Value* other = right.find(entry.key);
           return other != nullptr && equal(entry.value, *other);
         });
}

std::partial_ordering order_items(std::span<const Value> left, std::span<const Value> right) {
  const Nesting nesting;
  for (size_t i = 0; i < left.size() && i < right.size(); ++i) {
    if (!equal(left[i], right[i])) return order(left[i], right[i]);
  }
  return left.size() <=> right.size();
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  spend(1);
  if (left.if_string() && right.if_string()) {
    return left.string().size() == right.string().size() && left.text() == right.text();
  }
  if (left.is_number() && right.is_number()) return exact(left) == exact(right);
  if (left.if_sequence() && right.if_sequence()) {
    return equal_sequences(*left.if_sequence(), *right.if_sequence());
  }
  if (left.if_dict() && right.if_dict()) {
    return left.if_dict() == right.if_dict() || equal_dicts(left.dict(), right.dict());
  }
  if (left.if_object()) return left.if_object() == right.if_object();
  return (left.is_none() && right.is_none()) || (left.is_undefined() && right.is_undefined());
}

std::partial_ordering order(const Value& left, const Value& right) {
  spend(1);
  if (left.is_number() && right.is_number()) return exact(left) <=> exact(right);
  if (left.if_string() && right.if_string()) return left.text() <=> right.text();
  for (const Sequence::Kind kind : {Sequence::Kind::list, Sequence::Kind::tuple}) {
    if (left.if_sequence(kind) && right.if_sequence(kind)) {
      return order_items(left.if_sequence()->items(), right.if_sequence()->items());
    }
  }
  left.require_defined();
  right.require_defined();
  unsupported(fmt::format("ordering {} and {}", left.type_name(), right.type_name()));
}

size_t hash(const Value& value) {
  const Nesting nesting;
  if (value.if_string()) return std::hash<std::string_view>()(value.text());
  if (value.is_number()) return std::hash<double>()(value.number());
  if (value.if_sequence(Sequence::Kind::tuple) || value.if_sequence(Sequence::Kind::range)) {
    size_t combined = 0;
    for (const Value& item : value.if_sequence()->items()) combined = combined * 31 + hash(item);
    return combined;
  }
  if (value.if_sequence() || value.if_dict())
    throw Fault("a {} cannot be a key", value.type_name());
  return std::hash<const Object*>()(value.if_object());
}

bool contains(const Value& container, const Value& item) {
  if (container.if_string()) return find(container.text(), item.text()) != std::string_view::npos;
  if (const Dict* dict = container.if_dict()) return dict->find(item) != nullptr;
  if (container.if_sequence(Sequence::Kind::keys)) hash(item);
  for (const Generator next = iterate(container); const auto candidate = next();) {
    if (equal(*candidate, item)) return true;
  }
  return false;
}

}  // namespace quire::text::jinja
