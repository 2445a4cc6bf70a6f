#include "server/field_sets.h"

#include <algorithm>
#include <utility>

#include "server/json_writer.h"

namespace quire::server {
namespace {

bool is_among(const Field& field, FieldList names) {
  return std::ranges::find(names, field.name) != names.end();
}

}  // namespace

Fields only(Fields fields, FieldList names) {
  std::erase_if(fields, [&](const Field& field) { return !is_among(field, names); });
  return fields;
}

Fields without(Fields fields, FieldList names) {
  std::erase_if(fields, [&](const Field& field) { return is_among(field, names); });
  return fields;
}

Field group(std::string_view path, Fields members, std::string_view meaning) {
  Field result{.name = path.substr(path.rfind('.') + 1),
               .values = "an object",
               .meaning = meaning,
               .schema = schema_of(members)};
  result.read = [members = std::move(members), path](const Json& value) {
    read_fields(value, members, fmt::format("{}.", path));
  };
  return result;
}

std::string object_schema(
    std::initializer_list<std::pair<std::string_view, std::string_view>> members) {
  return json_object([&](JsonWriter& json) {
    json.member("type", "object");
    json.key("properties").object([&] {
      for (const auto& [name, schema] : members) json.key(name).literal(schema);
    });
    json.key("required").array([&] {
      for (const auto& member : members) json.value(member.first);
    });
  });
}

Kind<const Json*> kind::unread(std::string words, std::string schema) {
  return {std::move(words), [](const Json& value) { return &value; }, std::move(schema)};
}

}  // namespace quire::server
