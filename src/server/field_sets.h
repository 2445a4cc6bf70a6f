#pragma once

// Ways to make fields of other fields.

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "server/fields.h"

namespace quire::server {

using FieldList = std::initializer_list<std::string_view>;

Fields only(Fields fields, FieldList names);
Fields without(Fields fields, FieldList names);

// An object with fields of its own. `path` leads to it from the body, as in "text.format".
Field group(std::string_view path, Fields members, std::string_view meaning);

// The JSON Schema of an object. `members` are pairs of a name and a schema, and all are required.
std::string object_schema(
    std::initializer_list<std::pair<std::string_view, std::string_view>> members);

namespace kind {

// Any value, which is left for a JsonNode to look into.
Kind<const Json*> unread(std::string words, std::string schema);

}  // namespace kind
}  // namespace quire::server
