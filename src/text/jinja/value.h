#pragma once

// The values of a template, which behave as Python's do. Strings, lists and dicts never change, so
// copies share their storage.

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "text/jinja/budget.h"
#include "text/jinja/fault.h"

namespace quire::text::jinja {

class Value;
class Dict;
class Object;
struct Arguments;

// Wide enough to work on any integer of a JSON document, signed or unsigned.
using Integer = __int128;

// Yields values one at a time, then nothing.
using Generator = std::function<std::optional<Value>()>;

// Valid UTF-8.
class String {
 public:
  String() = default;
  explicit String(std::string text, bool markup = false);

  // Charges for a pass over the text, so that no caller need remember to.
  std::string_view text() const;
  size_t size() const { return size_; }
  size_t length() const { return length_; }  // In characters.

  // The `safe` and `escape` filters make markup, which escapes the plain text that is added to it.
  bool is_markup() const { return markup_; }
  String as_markup(bool markup) const;

  String substring(size_t first_character, size_t count) const;

  // Appending again and again takes linear time: the result may extend this string's storage.
  String followed_by(const String& tail) const;

 private:
  struct Storage;

  std::string_view view() const;

  std::shared_ptr<Storage> storage_;
  uint32_t size_ = 0;
  uint32_t length_ = 0;
  bool markup_ = false;
};

class Sequence {
 public:
  // A group is a tuple from the `groupby` filter. The last three are views of a dict.
  enum class Kind : uint8_t { list, tuple, group, range, keys, values, items };

  explicit Sequence(std::vector<Value> items, Kind kind = Kind::list);

  std::span<const Value> items() const;
  Kind kind() const { return kind_ == Kind::group ? Kind::tuple : kind_; }
  bool is_group() const { return kind_ == Kind::group; }
  bool is_view() const { return kind_ >= Kind::keys; }
  int depth() const;

  Sequence subsequence(size_t first, size_t count) const;
  Sequence followed_by(const Sequence& tail) const;  // As for String.

 private:
  struct Storage;

  std::shared_ptr<Storage> storage_;
  uint32_t first_ = 0;
  uint32_t size_;
  Kind kind_;
};

struct None {};

// What a missing variable, attribute or item gives. It is empty and false, but cannot be looked
// into or computed with.
struct Undefined {
  String name;
  const char* owner = nullptr;  // The type that lacks `name`, or null for a variable.
};

class Value {
 public:
  Value();  // Undefined.
  Value(Undefined undefined);
  Value(None none);
  Value(bool boolean);
  Value(Integer integer);
  Value(std::integral auto integer) : Value(static_cast<Integer>(integer)) {}
  Value(double number);
  Value(String string);
  Value(std::string text);
  Value(std::string_view text);
  Value(const char* text);
  Value(Sequence sequence);
  Value(std::vector<Value> list);
  Value(std::shared_ptr<Dict> dict);
  Value(std::shared_ptr<Object> object);

  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(Value other) noexcept;
  ~Value();

  bool is_undefined() const { return holds<Undefined>(); }
  bool is_none() const { return holds<None>(); }
  bool is_boolean() const { return holds<bool>(); }
  bool is_integer() const { return holds<int64_t>() || holds<uint64_t>() || is_boolean(); }
  bool is_float() const { return holds<double>(); }
  bool is_number() const { return is_integer() || is_float(); }

  // Null if the value is of another type.
  const String* if_string() const { return std::get_if<String>(&data_); }
  const Sequence* if_sequence() const { return std::get_if<Sequence>(&data_); }
  const Sequence* if_sequence(Sequence::Kind kind) const;
  const Dict* if_dict() const;
  Object* if_object() const;

  // These throw if the value is of another type.
  Integer integer() const;
  double number() const;
  const String& string() const;
  std::string_view text() const { return string().text(); }
  const Dict& dict() const;

  bool truth() const;
  const char* type_name() const;

  // How many values lie one inside another here. It is bounded, as destructors recurse.
  int depth() const;

  void require_defined() const;

  // Throws "expected `wanted`, not TYPE", or says what is undefined.
  [[noreturn]] void reject(std::string_view wanted) const;

 private:
  template <typename Type>
  bool holds() const {
    return std::holds_alternative<Type>(data_);
  }

  std::variant<Undefined, None, bool, int64_t, uint64_t, double, String, Sequence,
               std::shared_ptr<Dict>, std::shared_ptr<Object>>
      data_;
};

Value make_tuple(std::vector<Value> items);

// The depth of a container of these values.
int depth_around(std::span<const Value> values);

// Keeps the order of insertion. Fill it before it becomes a Value.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  const Value* find(const Value& key) const;
  void set(Value key, Value value);
  void clear();

  std::span<const Entry> entries() const { return entries_; }
  int depth() const { return depth_; }

 private:
  std::optional<size_t> position(const Value& key) const;

  std::vector<Entry> entries_;
  std::unordered_multimap<size_t, size_t> positions_by_hash_;  // Empty while the dict is small.
  int depth_ = 1;
  Reservation reservation_{sizeof(Dict)};
};

// Everything that is not data: functions, macros, namespaces, loops and iterators.
class Object : public std::enable_shared_from_this<Object> {
 public:
  explicit Object(int depth = 0) : depth_(depth) {}
  virtual ~Object() = default;

  virtual const char* type_name() const = 0;
  virtual std::optional<Value> attribute(const String& name);
  virtual bool is_callable() const { return false; }
  virtual Value call(const Arguments& arguments);
  virtual bool is_iterable() const { return false; }
  virtual std::optional<Value> next();
  virtual std::string repr() const;

  int depth() const { return depth_; }

 private:
  int depth_;
  Reservation reservation_{256};  // About what the largest kind holds.
};

}  // namespace quire::text::jinja
