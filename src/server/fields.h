#pragma once

// A request field is declared once. Parsing, validation, the wording of errors, the tables in the
// docs and /openapi.json all follow from that.

#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "base/ids.h"
#include "base/json.h"

namespace quire::server {

// The values that a field may have, in words and as code.
template <typename T>
struct Kind {
  std::string words;  // They complete "The field must be".
  std::function<T(const Json&)> read;
  std::string schema;  // JSON Schema, as text. Empty says nothing of the values.
};

struct Field {
  enum class Status { optional, required, unbuilt };

  std::string_view name;
  std::string values;
  std::string fallback;
  std::string_view meaning;
  std::function<void(const Json&)> read;
  Status status = Status::optional;
  std::string schema;

  // For a default that the target's value does not show.
  Field defaults_to(std::string text) && {
    fallback = std::move(text);
    return std::move(*this);
  }
};

using Fields = std::vector<Field>;

Fields operator+(Fields left, Fields right);

// A field that is read into `target`, whose present value is the default.
template <typename Target, typename T>
Field field(std::string_view name, Target& target, Kind<T> kind, std::string_view meaning) {
  Field result{.name = name,
               .values = std::move(kind.words),
               .meaning = meaning,
               .schema = std::move(kind.schema)};
  if constexpr (std::is_arithmetic_v<Target>) result.fallback = fmt::format("{}", target);
  result.read = [&target, read = std::move(kind.read)](const Json& value) { target = read(value); };
  return result;
}

Field required(Field field);

// A field that would change the result, and is refused unless it has one of these JSON values.
Field unbuilt(std::string_view name, std::vector<std::string_view> neutral = {});

// Null counts as absent, and unknown members are ignored. Errors put `path` before a field's name.
// Throws a RequestError.
void read_fields(const Json& object, const Fields& fields, std::string_view path = "");

// As read_fields, for a request's body. Fields may point into the result.
[[nodiscard]] std::shared_ptr<const Json> read_body(std::string body, const Fields& fields);

// Markdown: a table of the fields, and a list of those that are not built.
std::string describe(const Fields& fields);

// The JSON Schema, as text, of an object with these fields.
std::string schema_of(const Fields& fields);

namespace kind {

inline constexpr int kNoLimit = std::numeric_limits<int>::max();

// A reader's checks: that `value` has the right type, and that it is allowed.
void expect_type(bool holds, const Json& value);
void expect_value(bool holds, const Json& value);

// Calls `visit` for each element of a list that has at most `max_size`.
void for_each(const Json& list, int max_size, const std::function<void(const Json&)>& visit);

// Schemas made of others: a list of `element`, and a value that meets any of `alternatives`.
std::string list_schema(std::string_view element, int max_size = kNoLimit);
std::string either_schema(const std::vector<std::string>& alternatives);

Kind<bool> boolean();
Kind<int> integer(int low, int high = kNoLimit);
Kind<int64_t> integer64();
Kind<TokenId> token_id();
Kind<float> number(float low, float high);
Kind<float> positive_number(std::optional<float> high = std::nullopt);
Kind<std::string> text(int max_bytes = kNoLimit);
Kind<std::string> one_of(std::vector<std::string_view> choices);
Kind<const Json*> object(int max_members);
Kind<const Json*> list_of_objects();

template <typename T>
Kind<std::vector<T>> list_of(Kind<T> element, std::string_view plural, int max_size = kNoLimit) {
  return {max_size == kNoLimit ? fmt::format("a list of {}", plural)
                               : fmt::format("a list of up to {} {}", max_size, plural),
          [read = std::move(element.read), max_size](const Json& list) {
            std::vector<T> result;
            for_each(list, max_size, [&](const Json& value) { result.push_back(read(value)); });
            return result;
          },
          list_schema(element.schema, max_size)};
}

// The same values, passed through `convert`.
template <typename T, std::invocable<T> Convert>
Kind<std::invoke_result_t<Convert, T>> as(Kind<T> kind, Convert convert) {
  return {
      std::move(kind.words),
      [read = std::move(kind.read), convert](const Json& value) { return convert(read(value)); },
      std::move(kind.schema)};
}

}  // namespace kind
}  // namespace quire::server
