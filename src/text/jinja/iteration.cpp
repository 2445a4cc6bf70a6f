#include "text/jinja/iteration.h"

#include <limits>

#include "base/utf8.h"

namespace quire::text::jinja {
namespace {

class Iterator final : public Object {
 public:
  Iterator(int depth, std::function<Generator()> start) : Object(depth), start_(std::move(start)) {}

  const char* type_name() const override { return "generator"; }
  bool is_iterable() const override { return true; }

  std::optional<Value> next() override {
    const Nesting nesting;
    if (std::exchange(running_, true)) throw Fault("a generator reads from itself");
    if (!generator_) generator_ = start_();
    std::optional<Value> item = generator_();
    running_ = false;
    return item;
  }

 private:
  std::function<Generator()> start_;
  Generator generator_;
  bool running_ = false;
};

Generator characters(const String& string) {
  return [owner = string, rest = string.text()]() mutable -> std::optional<Value> {
    if (rest.empty()) return std::nullopt;
    const std::string_view character = rest.substr(0, utf8::decode(rest).length);
    rest.remove_prefix(character.size());
    return character;
  };
}

Generator items(const Sequence& sequence) {
  return [sequence, position = size_t{0}]() mutable -> std::optional<Value> {
    spend(1);
    if (position == sequence.items().size()) return std::nullopt;
    return sequence.items()[position++];
  };
}

}  // namespace

bool is_iterable(const Value& value) {
  if (const Object* object = value.if_object()) return object->is_iterable();
  return !value.is_none() && !value.is_number();
}

Generator iterate(const Value& iterable) {
  if (const Sequence* sequence = iterable.if_sequence()) return items(*sequence);
  if (const String* string = iterable.if_string()) return characters(*string);
  if (const Dict* dict = iterable.if_dict()) return iterate(dict_view(*dict, Sequence::Kind::keys));
  if (iterable.is_undefined()) return [] { return std::nullopt; };
  if (!is_iterable(iterable)) throw Fault("{} is not iterable", iterable.type_name());
  return [iterable] { return iterable.if_object()->next(); };
}

std::vector<Value> take(const Generator& next, size_t limit) {
  std::vector<Value> items;
  Reservation reservation;  // Each generator of a chain may be taking items at the same time.
  for (std::optional<Value> item; items.size() < limit && (item = next());) {
    reservation.add(sizeof(Value));
    items.push_back(std::move(*item));
    check_item_count(items.size());
  }
  return items;
}

std::vector<Value> collect(const Value& iterable) {
  return take(iterate(iterable), std::numeric_limits<size_t>::max());
}

std::vector<Value> unpack(const Value& iterable, size_t count) {
  std::vector<Value> items = collect(iterable);
  if (items.size() != count)
    throw Fault("expected {} values to unpack, got {}", count, items.size());
  return items;
}

size_t length(const Value& value) {
  if (const String* string = value.if_string()) return string->length();
  if (const Sequence* sequence = value.if_sequence()) return sequence->items().size();
  if (const Dict* dict = value.if_dict()) return dict->entries().size();
  if (value.is_undefined()) return 0;
  throw Fault("{} has no length", value.type_name());
}

Value dict_view(const Dict& dict, Sequence::Kind kind) {
  std::vector<Value> items;
  items.reserve(dict.entries().size());
  for (const auto& [key, value] : dict.entries()) {
    if (kind == Sequence::Kind::items) {
      items.push_back(make_tuple({key, value}));
    } else {
      items.push_back(kind == Sequence::Kind::keys ? key : value);
    }
  }
  return Sequence(std::move(items), kind);
}

Value make_iterator(int depth, std::function<Generator()> start) {
  return {std::make_shared<Iterator>(depth, std::move(start))};
}

}  // namespace quire::text::jinja
