#include "server/fields.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include <nlohmann/json.hpp>

#include "server/errors.h"
#include "server/json_writer.h"

namespace quire::server {
namespace {

// Thrown by a kind, which does not know what field it is reading.
struct Mismatch : std::exception {
  Mismatch(bool wrong_type, const Json& value) : wrong_type(wrong_type), value(&value) {}

  bool wrong_type;
  const Json* value;
};

std::string excerpt(const Json& value) {
  constexpr size_t kMaxLength = 40;
  if (value.is_array()) return fmt::format("a list of length {}", value.size());
  if (value.is_object()) return "an object";
  const std::string text = dump_json(value);
  return text.size() <= kMaxLength ? text : text.substr(0, kMaxLength) + "...";
}

std::string join(const std::vector<std::string_view>& words, std::string_view quote) {
  std::string text;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i > 0) text += i + 1 == words.size() ? " or " : ", ";
    text += fmt::format("{0}{1}{0}", quote, words[i]);
  }
  return text;
}

void read_field(const Field& field, const Json& value, const std::string& name) {
  try {
    field.read(value);
  } catch (const Mismatch& mismatch) {
    if (field.status == Field::Status::unbuilt) {
      throw RequestError(name, "{} is not supported{}{}.", name,
                         field.values.empty() ? "" : ", except as ", field.values);
    }
    const std::string message =
        fmt::format("{} must be {}; got {}.", name, field.values, excerpt(*mismatch.value));
    if (mismatch.wrong_type) throw ShapeError(name, "{}", message);
    throw RequestError(name, "{}", message);
  }
}

// Some languages write every number with a fraction, so 16.0 counts.
int64_t read_integer(const Json& value) {
  kind::expect_type(value.is_number(), value);
  if (value.is_number_unsigned()) {
    kind::expect_value(std::in_range<int64_t>(value.get<uint64_t>()), value);
  } else if (value.is_number_float()) {
    const auto number = value.get<double>();
    kind::expect_type(number == std::floor(number), value);
    kind::expect_value(std::abs(number) < 0x1p63, value);
  }
  return value.get<int64_t>();
}

// Null members count as absent.
bool means_the_same(const Json& value, const Json& neutral) {
  if (!value.is_object() || !neutral.is_object()) return value == neutral;
  size_t present = 0;
  for (const auto& [name, member] : value.get_ref<const Json::object_t&>()) {
    if (member.is_null()) continue;
    if (!neutral.contains(name) || neutral.at(name) != member) return false;
    ++present;
  }
  return present == neutral.size();
}

// A value of two bytes takes dozens once it is parsed, so they are counted first, by the marks that
// come before them.
void check_value_count(std::string_view body) {
  constexpr size_t kMaxValues = size_t{1} << 22;
  if (body.size() <= kMaxValues) return;
  size_t values = 0;
  bool quoted = false;
  for (size_t i = 0; i < body.size(); ++i) {
    const char c = body[i];
    if (quoted && c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (!quoted && (c == '[' || c == '{' || c == ',' || c == ':')) ++values;
  }
  if (values > kMaxValues) {
    throw RequestError("", "The body has more than {} JSON keys and values.", kMaxValues);
  }
}

std::string_view or_anything(std::string_view schema) { return schema.empty() ? "{}" : schema; }

// Null counts as absent, so it suits any field that is not required.
void write_property(JsonWriter& json, const Field& field) {
  const bool unbuilt = field.status == Field::Status::unbuilt;
  json.key("anyOf").array([&] {
    if (!unbuilt || !field.schema.empty()) json.literal(or_anything(field.schema));
    if (field.status != Field::Status::required) json.literal(R"({"type":"null"})");
  });
  std::string words = unbuilt ? "Not supported." : fmt::format("Must be {}.", field.values);
  if (!field.meaning.empty()) words = fmt::format("{} {}", field.meaning, words);
  if (!field.fallback.empty()) words += fmt::format(" The default is {}.", field.fallback);
  json.member("description", words);
}

}  // namespace

Fields operator+(Fields left, Fields right) {
  std::ranges::move(right, std::back_inserter(left));
  return left;
}

Field required(Field field) {
  field.status = Field::Status::required;
  return field;
}

Field unbuilt(std::string_view name, std::vector<std::string_view> neutral) {
  Field result{.name = name, .values = join(neutral, "`"), .status = Field::Status::unbuilt};
  if (!neutral.empty()) {
    result.schema = json_object([&](JsonWriter& json) {
      json.key("enum").array([&] {
        for (const std::string_view value : neutral) json.literal(value);
      });
    });
  }
  result.read = [neutral = std::move(neutral)](const Json& value) {
    const auto equals = [&](std::string_view text) {
      return means_the_same(value, parse_json(text));
    };
    kind::expect_value(std::ranges::any_of(neutral, equals), value);
  };
  return result;
}

void read_fields(const Json& object, const Fields& fields, std::string_view path) {
  kind::expect_type(object.is_object(), object);
  for (const Field& field : fields) {
    const auto member = object.find(field.name);
    const auto name = [&] { return fmt::format("{}{}", path, field.name); };
    if (member != object.end() && !member->is_null()) {
      read_field(field, *member, name());
    } else if (field.status == Field::Status::required) {
      throw ShapeError(name(), "{} is required.", name());
    }
  }
}

std::shared_ptr<const Json> read_body(std::string body, const Fields& fields) {
  check_value_count(body);
  std::shared_ptr<const Json> document;
  try {
    document = std::make_shared<Json>(parse_json(std::exchange(body, {})));
  } catch (const Error& fault) {
    throw ShapeError("", "The body is not valid JSON: {}", fault.what());
  }
  if (!document->is_object()) throw ShapeError("", "The body must be a JSON object.");
  read_fields(*document, fields);
  return document;
}

std::string describe(const Fields& fields) {
  std::string table = "| Field | Values | Default | Meaning |\n|---|---|---|---|\n";
  std::string refused;
  for (const Field& field : fields) {
    if (field.status == Field::Status::unbuilt) {
      refused += fmt::format("{}`{}`", refused.empty() ? "\nRefused: " : ", ", field.name);
      if (!field.values.empty()) refused += fmt::format(" (unless {})", field.values);
    } else {
      table += fmt::format("| `{}` | {} | {} | {} |\n", field.name, field.values,
                           field.status == Field::Status::required ? "required" : field.fallback,
                           field.meaning);
    }
  }
  return refused.empty() ? table : table + refused + ".\n";
}

std::string schema_of(const Fields& fields) {
  std::vector<std::string_view> required_names;
  return json_object([&](JsonWriter& json) {
    json.member("type", "object");
    json.key("properties").object([&] {
      for (const Field& field : fields) {
        json.key(field.name).object([&] { write_property(json, field); });
        if (field.status == Field::Status::required) required_names.push_back(field.name);
      }
    });
    if (!required_names.empty()) json.member("required", required_names);
  });
}

namespace kind {

void expect_type(bool holds, const Json& value) {
  if (!holds) throw Mismatch(true, value);
}

void expect_value(bool holds, const Json& value) {
  if (!holds) throw Mismatch(false, value);
}

void for_each(const Json& list, int max_size, const std::function<void(const Json&)>& visit) {
  expect_type(list.is_array(), list);
  expect_value(std::cmp_less_equal(list.size(), max_size), list);
  for (const Json& element : list) visit(element);
}

std::string list_schema(std::string_view element, int max_size) {
  return json_object([&](JsonWriter& json) {
    json.member("type", "array");
    json.key("items").literal(or_anything(element));
    if (max_size != kNoLimit) json.member("maxItems", max_size);
  });
}

std::string either_schema(const std::vector<std::string>& alternatives) {
  return json_object([&](JsonWriter& json) {
    json.key("anyOf").array([&] {
      for (const std::string& schema : alternatives) json.literal(or_anything(schema));
    });
  });
}

Kind<bool> boolean() {
  return {"true or false",
          [](const Json& value) {
            expect_type(value.is_boolean(), value);
            return value.get<bool>();
          },
          R"({"type":"boolean"})"};
}

Kind<int> integer(int low, int high) {
  return {high == kNoLimit ? fmt::format("a 32-bit integer, {} or more", low)
                           : fmt::format("an integer from {} to {}", low, high),
          [=](const Json& value) {
            const int64_t number = read_integer(value);
            expect_value(number >= low && number <= high, value);
            return static_cast<int>(number);
          },
          fmt::format(R"({{"type":"integer","minimum":{},"maximum":{}}})", low, high)};
}

Kind<int64_t> integer64() {
  return {"a 64-bit integer", read_integer, R"({"type":"integer","format":"int64"})"};
}

Kind<TokenId> token_id() {
  return as(integer(0), [](int id) { return TokenId{id}; });
}

Kind<float> number(float low, float high) {
  return {fmt::format("a number from {} to {}", low, high),
          [=](const Json& value) {
            expect_type(value.is_number(), value);
            expect_value(value.get<double>() >= low && value.get<double>() <= high, value);
            return value.get<float>();
          },
          fmt::format(R"({{"type":"number","minimum":{},"maximum":{}}})", low, high)};
}

Kind<float> positive_number(std::optional<float> high) {
  using Limits = std::numeric_limits<float>;
  return {high ? fmt::format("a number above 0, up to {}", *high) : "a number above 0",
          [read = number(0, high.value_or(Limits::max())).read](const Json& value) {
            const float result = read(value);
            expect_value(value.get<double>() > 0, value);
            return std::max(result, Limits::min());
          },
          fmt::format(R"({{"type":"number","exclusiveMinimum":0,"maximum":{}}})",
                      high.value_or(Limits::max()))};
}

Kind<std::string> text(int max_bytes) {
  return {max_bytes == kNoLimit ? "a string" : fmt::format("a string of up to {} bytes", max_bytes),
          [=](const Json& value) {
            expect_type(value.is_string(), value);
            const auto& content = value.get_ref<const std::string&>();
            expect_value(std::ssize(content) <= max_bytes, value);
            return content;
          },
          max_bytes == kNoLimit ? R"({"type":"string"})"
                                : fmt::format(R"({{"type":"string","maxLength":{}}})", max_bytes)};
}

Kind<std::string> one_of(std::vector<std::string_view> choices) {
  std::string words = join(choices, "\"");
  std::string schema = json_object([&](JsonWriter& json) { json.member("enum", choices); });
  return {std::move(words),
          [choices = std::move(choices)](const Json& value) {
            std::string choice = text().read(value);
            expect_value(std::ranges::find(choices, choice) != choices.end(), value);
            return choice;
          },
          std::move(schema)};
}

Kind<const Json*> object(int max_members) {
  return {fmt::format("an object of up to {} members", max_members),
          [=](const Json& value) {
            expect_type(value.is_object(), value);
            expect_value(std::cmp_less_equal(value.size(), max_members), value);
            return &value;
          },
          fmt::format(R"({{"type":"object","maxProperties":{}}})", max_members)};
}

Kind<const Json*> list_of_objects() {
  return {"a list of objects",
          [](const Json& list) {
            for_each(list, kNoLimit, [](const Json& each) { expect_type(each.is_object(), each); });
            return &list;
          },
          list_schema(R"({"type":"object"})")};
}

}  // namespace kind
}  // namespace quire::server
