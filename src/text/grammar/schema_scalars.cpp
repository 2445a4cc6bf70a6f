#include "text/grammar/schema_scalars.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/grammar/schema_algebra.h"
#include "text/grammar/source.h"

namespace quire::text::grammar {
namespace {

constexpr size_t kMaxEnumBytes = 90'000;  // XGrammar merges no common beginnings in a longer list.
constexpr double kLargestInteger = 9e18;

// In full, or with :: for some groups. Never with an IPv4 tail.
std::string ipv6_pattern() {
  constexpr int kGroups = 8;
  const auto groups = [](int least, int most) {
    return most == 0
               ? ""
               : fmt::format(R"([\da-f]{{1,4}}(:[\da-f]{{1,4}}){{{},{}}})", least - 1, most - 1);
  };
  std::string pattern = groups(kGroups, kGroups);
  for (int left = 0; left < kGroups; ++left) {
    pattern += fmt::format("|{}::({})?", groups(left, left), groups(1, kGroups - 1 - left));
  }
  return "(" + pattern + ")";
}

// Where XGrammar has no rule for a format, or one that allows 31 February or 01.02.03.04.
std::optional<std::string> format_pattern(const std::string& format) {
  std::string date =
      R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|)"
      R"((0[13578]|1[02])-31)|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00))"
      R"(-02-29))";
  std::string time =
      R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  if (format == "date") return date;
  if (format == "time") return time;
  if (format == "date-time") return date + "T" + time;
  if (format == "ipv4") return fmt::format(R"({0}\.{0}\.{0}\.{0})", byte);
  if (format == "ipv6") return ipv6_pattern();
  if (format == "uuid4") return R"([\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12})";
  return std::nullopt;
}

// For a `uri` with a limit on its length, which is how Pydantic describes a URL.
constexpr std::string_view kWebAddress =
    R"(https?://([a-z\d][a-z\d-]{0,40}\.){1,4}[a-z]{2,12}(/[\w.~!$&'()*+,;=:@/?-]{0,127})?)";

constexpr auto kBuiltInFormats = std::to_array<std::string_view>(
    {"email", "duration", "hostname", "uuid", "uri", "uri-reference", "uri-template",
     "json-pointer", "relative-json-pointer"});
constexpr auto kUnsupportedFormats =
    std::to_array<std::string_view>({"idn-email", "idn-hostname", "iri", "iri-reference", "regex"});

// XGrammar gives a bounded number six decimals, and allows empty text if no such number fits.
void check_precision(const Json& schema) {
  constexpr double kScale = 1e6;
  constexpr double kFar = std::numeric_limits<double>::infinity();
  const double above = schema.value("exclusiveMinimum", -kFar);
  const double below = schema.value("exclusiveMaximum", kFar);
  const double low = std::max(schema.value("minimum", -kFar), above);
  const double high = std::min(schema.value("maximum", kFar), below);
  if (high - low > 1) return;
  for (const double step : {0.0, 1.0}) {
    const double value = (std::round(low * kScale) + step) / kScale;
    if (value >= low && value <= high && value > above && value < below) return;
  }
  throw Error("No number with six decimals lies between minimum and maximum.");
}

// Such a number would come out rounded.
bool has_huge_number(const Json& value) {
  if (value.is_structured()) return std::any_of(value.begin(), value.end(), has_huge_number);
  if (value.is_number_unsigned()) return !std::in_range<int64_t>(value.get<uint64_t>());
  return value.is_number_float() && std::abs(value.get<double>()) > kLargestInteger;
}

}  // namespace

Lengths counts(const Json& schema, const char* least, const char* most) {
  const double low = schema.value(least, 0.0);
  const double high = schema.value(most, double{Lengths::kUnbounded});
  if (low > kMaxRepeat) throw Error("{} cannot be above {}.", least, kMaxRepeat);
  if (low > high) throw Error("{} is above {}.", least, most);
  return {static_cast<int64_t>(low),
          static_cast<int64_t>(std::min(high, double{Lengths::kUnbounded}))};
}

void put_counts(Json& schema, Lengths range, const char* least, const char* most) {
  if (range.least > 0) schema[least] = range.least;
  if (range.most < Lengths::kUnbounded) schema[most] = range.most;
}

Json plain_values(const Json& schema) {
  for (const auto& [keyword, value] : schema.items()) {
    if (keyword != "const" && keyword != "enum" && keyword != "type" && keyword != "format") {
      throw Error("The keyword {} is not supported beside enum or const.", keyword);
    }
  }
  Json listed = listed_values(schema);
  if (listed.empty()) throw Error("No value of enum or const meets the rest of the schema.");
  if (has_huge_number(listed)) throw Error("enum or const has a number beyond ±9e18.");
  if (dump_json(listed).size() > kMaxEnumBytes) {
    throw Error("enum or const has more than {} bytes.", kMaxEnumBytes);
  }
  return {{"enum", std::move(listed)}};
}

Json plain_number(const Json& schema, bool is_integer) {
  Json result{{"type", is_integer ? "integer" : "number"}};
  for (const std::string keyword : {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}) {
    if (!schema.contains(keyword)) continue;
    const bool is_lower = keyword.ends_with("inimum");
    const auto bound = schema[keyword].get<double>();
    if (std::abs(bound) > kLargestInteger) {
      if (is_lower == (bound > 0)) throw Error("{} is beyond ±9e18.", keyword);
      result[keyword] = static_cast<int64_t>(std::copysign(kLargestInteger, bound));
    } else if (is_integer && schema[keyword].is_number_float()) {
      const bool rounds_up = is_lower != keyword.starts_with("exclusive");
      result[keyword] = static_cast<int64_t>(rounds_up ? std::ceil(bound) : std::floor(bound));
    } else {
      result[keyword] = schema[keyword];
    }
  }
  if (!is_integer) check_precision(result);
  // XGrammar warns of each multipleOf that it cannot keep, and a warning is a refusal.
  if (schema.contains("multipleOf")) result["multipleOf"] = schema["multipleOf"];
  return result;
}

Json plain_string(const Json& schema, bool escapes) {
  const Lengths lengths = counts(schema, "minLength", "maxLength");
  const bool is_limited = !Lengths{}.within(lengths);
  const std::string format = schema.value("format", "");
  Json result{{"type", "string"}};
  if (schema.contains("pattern")) {
    result["pattern"] = plain_pattern(schema["pattern"], lengths, "pattern", escapes);
  } else if (const auto own = format_pattern(format)) {
    result["pattern"] = plain_pattern(*own, lengths, "format", escapes);
  } else if (format == "uri" && is_limited) {
    result["pattern"] = plain_pattern(std::string(kWebAddress), lengths, "format", escapes);
  } else if (std::ranges::count(kUnsupportedFormats, format) != 0) {
    throw Error("The format {} is not supported.", format);
  } else {
    if (std::ranges::count(kBuiltInFormats, format) != 0) result["format"] = format;
    put_counts(result, lengths, "minLength", "maxLength");
  }
  return result;
}

std::string plain_pattern(const std::string& text, Lengths lengths, std::string_view keyword,
                          bool escapes) {
  try {
    StringRegex regex = string_regex(text, lengths);
    if (!regex.lengths.within(lengths)) {
      throw Error("It allows lengths that minLength or maxLength forbids.");
    }
    if (regex.has_escapes && !escapes) {
      throw Error("It needs a quote, a backslash or a control character outside JSON.");
    }
    return std::move(regex.text);
  } catch (const Error& fault) {
    throw Error("The keyword {} cannot be kept. {}", keyword, fault.what());
  }
}

}  // namespace quire::text::grammar
