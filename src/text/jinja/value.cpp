#include "text/jinja/value.h"

namespace quire::text::jinja {
namespace {

constexpr size_t kMaxQuotedName = 80;

const char* sequence_name(Sequence::Kind kind) {
  switch (kind) {
    case Sequence::Kind::list:
      return "list";
    case Sequence::Kind::range:
      return "range";
    case Sequence::Kind::keys:
      return "dict_keys";
    case Sequence::Kind::values:
      return "dict_values";
    case Sequence::Kind::items:
      return "dict_items";
    default:
      return "tuple";
  }
}

}  // namespace

Value::Value() = default;
Value::Value(Undefined undefined) : data_(std::move(undefined)) {}
Value::Value(None none) : data_(none) {}
Value::Value(bool boolean) : data_(boolean) {}
Value::Value(double number) : data_(number) {}
Value::Value(String string) : data_(std::move(string)) {}
Value::Value(std::string text) : data_(String(std::move(text))) {}
Value::Value(std::string_view text) : Value(std::string(text)) {}
Value::Value(const char* text) : Value(std::string(text)) {}
Value::Value(Sequence sequence) : data_(std::move(sequence)) {}
Value::Value(std::vector<Value> list) : data_(Sequence(std::move(list))) {}
Value::Value(std::shared_ptr<Dict> dict) : data_(std::move(dict)) {}
Value::Value(std::shared_ptr<Object> object) : data_(std::move(object)) {}

Value::Value(Integer integer) {
  if (integer == static_cast<int64_t>(integer)) {
    data_ = static_cast<int64_t>(integer);
  } else if (integer == static_cast<uint64_t>(integer)) {
    data_ = static_cast<uint64_t>(integer);
  } else {
    unsupported("an integer beyond 64 bits");
  }
}

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value::~Value() = default;

Value& Value::operator=(Value other) noexcept {
  data_ = std::move(other.data_);
  return *this;
}

const Sequence* Value::if_sequence(Sequence::Kind kind) const {
  const Sequence* sequence = if_sequence();
  return sequence != nullptr && sequence->kind() == kind ? sequence : nullptr;
}

const Dict* Value::if_dict() const {
  const auto* dict = std::get_if<std::shared_ptr<Dict>>(&data_);
  return dict != nullptr ? dict->get() : nullptr;
}

Object* Value::if_object() const {
  const auto* object = std::get_if<std::shared_ptr<Object>>(&data_);
  return object != nullptr ? object->get() : nullptr;
}

Integer Value::integer() const {
  if (const auto* integer = std::get_if<int64_t>(&data_)) return *integer;
  if (const auto* integer = std::get_if<uint64_t>(&data_)) return *integer;
  if (const auto* boolean = std::get_if<bool>(&data_)) return *boolean ? 1 : 0;
  reject("an integer");
}

double Value::number() const {
  if (!is_number()) reject("a number");
  return is_float() ? std::get<double>(data_) : static_cast<double>(integer());
}

const String& Value::string() const {
  if (if_string() == nullptr) reject("a string");
  return *if_string();
}

const Dict& Value::dict() const {
  if (if_dict() == nullptr) reject("a dict");
  return *if_dict();
}

bool Value::truth() const {
  if (const auto* boolean = std::get_if<bool>(&data_)) return *boolean;
  if (const String* string = if_string()) return string->size() != 0;
  if (const Sequence* sequence = if_sequence()) return !sequence->items().empty();
  if (const Dict* dict = if_dict()) return !dict->entries().empty();
  return is_number() ? number() != 0 : holds<std::shared_ptr<Object>>();
}

const char* Value::type_name() const {
  if (const Sequence* sequence = if_sequence()) return sequence_name(sequence->kind());
  if (const Object* object = if_object()) return object->type_name();
  if (holds<String>()) return "str";
  if (is_undefined()) return "Undefined";
  if (is_none()) return "None";
  if (is_boolean()) return "bool";
  if (is_integer()) return "int";
  return is_float() ? "float" : "dict";
}

int Value::depth() const {
  if (const Sequence* sequence = if_sequence()) return sequence->depth();
  if (const Dict* dict = if_dict()) return dict->depth();
  if (const Object* object = if_object()) return object->depth();
  return 0;
}

void Value::require_defined() const {
  const auto* undefined = std::get_if<Undefined>(&data_);
  if (undefined == nullptr) return;
  if (undefined->name.size() == 0) throw Fault("a value is undefined");
  const String name = undefined->name.substring(0, kMaxQuotedName);
  if (undefined->owner == nullptr) throw Fault("'{}' is undefined", name.text());
  throw Fault("'{} object' has no attribute '{}'", undefined->owner, name.text());
}

void Value::reject(std::string_view wanted) const {
  require_defined();
  throw Fault("expected {}, not {}", wanted, type_name());
}

std::optional<Value> Object::attribute(const String& /*name*/) { return std::nullopt; }

Value Object::call(const Arguments& /*arguments*/) {
  throw Fault("a {} cannot be called", type_name());
}

std::optional<Value> Object::next() {
  unsupported(fmt::format("iterating over a {}", type_name()));
}

// Python would print an address.
std::string Object::repr() const { unsupported(fmt::format("printing a {}", type_name())); }

}  // namespace quire::text::jinja
