#pragma once

#include <array>

#include "text/jinja/value.h"

namespace quire::text::jinja {

// The arguments of a call.
struct Arguments {
  struct Parameter {
    std::string_view name;
    std::optional<Value> fallback;  // Without one, the argument is required.
  };

  // Gives each parameter its value, as Python does:
  //   const auto [width, fill] = arguments.bind({{"width"}, {"fill", " "}});
  template <size_t Count>
  std::array<Value, Count> bind(const Parameter (&parameters)[Count]) const {
    std::array<Value, Count> values;
    bind_into(parameters, values);
    return values;
  }

  void bind_into(std::span<const Parameter> parameters, std::span<Value> values) const;
  void expect_none() const { bind_into({}, {}); }
  Value only(std::string_view name) const { return bind({{name}})[0]; }

  const Value* keyword(std::string_view name) const;
  Value keywords_as_dict() const;
  Arguments without_first(size_t count) const;

  // The depth of something that holds these and `subject`.
  int depth_with(const Value& subject) const;

  std::vector<Value> positional;
  std::vector<Dict::Entry> keywords;  // The keys are strings.
};

// `depth` is that of a container of whatever `body` holds.
Value make_function(std::function<Value(const Arguments&)> body, int depth = 0);

}  // namespace quire::text::jinja
