#pragma once

// The parts of plain_schema that need no recursion. Each reads a schema's assertions.

#include <string>
#include <string_view>

#include "base/json.h"
#include "text/grammar/regex.h"

namespace quire::text::grammar {

// The range that two keywords such as minItems and maxItems give.
Lengths counts(const Json& schema, const char* least, const char* most);
void put_counts(Json& schema, Lengths range, const char* least, const char* most);

Json plain_values(const Json& schema);
Json plain_number(const Json& schema, bool is_integer);
Json plain_string(const Json& schema, bool escapes);

// An error blames `keyword`.
std::string plain_pattern(const std::string& text, Lengths lengths, std::string_view keyword,
                          bool escapes);

}  // namespace quire::text::grammar
