#pragma once

// Formats that write each argument as bare text leave its type to the tool's schema.

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/json.h"

namespace quire::text::parsers {

// The JSON types that an argument may have.
struct ValueTypes {
  enum Bit : unsigned {
    string = 1,
    number = 2,
    boolean = 4,
    null = 8,
    array = 16,
    object = 32,
    word = 64,  // A string that the schema lists, so white space around it is no part of it.
  };
  static constexpr unsigned kLiterals = number | boolean | null | array | object;
  static constexpr unsigned kAll = string | kLiterals;

  unsigned bits = string;

  bool only_string() const { return bits == string; }

  // The JSON that `text` means: a literal of one of these types, and failing that a string.
  std::string json_of(std::string_view text) const;
};

using ParameterTypes = std::map<std::string, ValueTypes, std::less<>>;

// The types of the properties of an object's schema, which need not be a sound one.
ParameterTypes parameter_types(const Json& schema);

}  // namespace quire::text::parsers
