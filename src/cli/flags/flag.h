#pragma once

// A flag is declared once, as a row of a table. Parsing, validation, help and the reference page
// all come from that row.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace quire::cli {

// The command line, its config file or its environment is at fault.
class UsageError : public Error {
 public:
  using Error::Error;
};

using Words = std::vector<std::string>;

// What follows a flag.
enum class Shape {
  toggle,  // Nothing. There is also a --no- form, and the value is the word "true" or "false".
  word,
  words,  // All up to the next flag.
  json,   // One word, which can also be built from dotted flags.
};

enum class Support {
  built,
  ignored,  // It cannot change results, so it is accepted and logged.
  missing,  // It is refused, unless its value asks for nothing.
};

struct Value {
  Shape shape;
  std::string placeholder;
  std::string fallback;  // The default, for the help.
  // Takes the final value. Throws an Error that continues "--flag VALUE ...".
  std::function<void(const Words&)> store;
  Support support = Support::built;
  bool secret = false;  // No message repeats it, or a stray word after it.
};

struct Flag {
  std::string_view names;  // "--tensor-parallel-size -tp". Empty if there is only a variable.
  Value value;
  std::string_view help;
  const char* variable = nullptr;  // Of the environment: read if the flag is not given.

  std::string_view name() const { return names.substr(0, names.find(' ')); }
  std::string_view alias() const {
    return names.size() > name().size() ? names.substr(name().size() + 1) : "";
  }
};

struct FlagGroup {
  std::string_view title;
  std::vector<Flag> flags;
};

using FlagTable = std::vector<FlagGroup>;

// The parser itself gives meaning to these two. A word that follows no flag is the model.
inline constexpr std::string_view kModelFlag = "--model";
inline constexpr std::string_view kConfigFlag = "--config";

}  // namespace quire::cli
