#pragma once

// The kinds of value that flags take. Each binds a variable, which must outlive the parse and whose
// present value is the default.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/flags/flag.h"
#include "cli/flags/words.h"

namespace quire::cli {

// One word, handed to `store`.
Value word(std::string placeholder, std::string fallback,
           std::function<void(const std::string&)> store);

Value toggle(bool& target);
Value toggle(std::optional<bool>& target);
// A switch that turns `target` off.
Value inverse_toggle(bool& target);

Value any_text(std::string& target, std::string placeholder);
Value any_text(std::optional<std::string>& target, std::string placeholder);
Value list(Words& target, std::string placeholder);
Value json_object(std::string& target);

// One of `names`, whose index goes to `store`.
Value one_of(Words names, std::string fallback, std::function<void(size_t)> store);

Value secret(Value value);

Value ignored(Shape shape);
// Accepts only the words of `neutral`, "false" for a toggle, and "{}" for JSON.
Value missing(Shape shape, Words neutral = {});

template <typename T>
Value choice(T& target,
             const std::vector<std::pair<std::string, std::type_identity_t<T>>>& options) {
  Words names;
  std::string fallback;
  for (const auto& [name, value] : options) {
    names.push_back(name);
    if (fallback.empty() && value == target) fallback = name;
  }
  return one_of(names, fallback,
                [&target, options](size_t index) { target = options[index].second; });
}

namespace detail {

template <typename T>
struct Integer {
  using Type = T;
  static std::string show(T value) { return std::to_string(value); }
};

template <typename T>
struct Integer<std::optional<T>> {
  using Type = T;
  static std::string show(std::optional<T> value) { return value ? std::to_string(*value) : ""; }
};

template <typename T>
Value bind_integer(T& target, std::string placeholder, int64_t least,
                   int64_t (*parse)(std::string_view, int64_t, int64_t)) {
  using Type = typename Integer<T>::Type;
  return word(
      std::move(placeholder), Integer<T>::show(target), [=, &target](const std::string& given) {
        constexpr auto kMost = std::min<uint64_t>(std::numeric_limits<Type>::max(), INT64_MAX);
        target = static_cast<Type>(parse(given, least, kMost));
      });
}

}  // namespace detail

// For a variable of any integer type, optional or not.
template <typename T>
Value integer(T& target, int64_t least) {
  return detail::bind_integer(target, "N", least, parse_integer);
}

// As `integer`, with suffixes such as 32K.
template <typename T>
Value size(T& target, int64_t least) {
  return detail::bind_integer(target, "SIZE", least, parse_size);
}

}  // namespace quire::cli
