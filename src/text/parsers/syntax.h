#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "text/parsers/format.h"
#include "text/parsers/unread.h"
#include "text/parsers/value_types.h"

namespace quire::text::parsers {

using ToolTypes = std::map<std::string, ParameterTypes, std::less<>>;

// All that one request's output may hold: the rules of its formats, by place, and its tools.
class Syntax {
 public:
  struct Options {
    const ReasoningFormat* reasoning = nullptr;
    const ToolFormat* calls = nullptr;
    ToolTypes tools;
    Place first = Place::start;  // Or thought_start, or opening.
    bool call_ends_reasoning = true;
  };

  struct Match {
    const Rule* rule = nullptr;
    bool undecided = false;  // Until there is more text.
  };

  explicit Syntax(Options options);

  Match match(Place place, const Unread& input) const;

  // Whether this is a marker or part of one, as the text of a special token may be.
  bool has_marker(std::string_view text) const;

  bool has_headers() const;

  // Whether a call may have this name.
  bool allows_call(std::string_view name) const;

  ValueTypes types_of(std::string_view tool, std::string_view parameter) const;

  const Options& options() const { return options_; }

 private:
  void add(const Rules& rules);
  void inherit(Place heir, Place source);

  Options options_;
  std::array<Rules, kPlaces> rules_;
};

inline constexpr size_t kMaxNameBytes = 256;

// Whether every format can hold this byte in the name of a tool.
bool is_name_byte(char byte);

}  // namespace quire::text::parsers
