#pragma once

// Reasoning about JSON schemas, without regard to any grammar. Each function throws an Error that
// names the keyword at fault.

#include <string>
#include <vector>

#include "base/json.h"

namespace quire::text::grammar {

// The keywords of a schema that limit values, as an object. Refuses those that no grammar can keep,
// and any whose value has the wrong type.
Json assertions_of(const Json& schema);

// The schema that `reference` points to within `root`.
const Json& resolve(const Json& root, const std::string& reference);

// The assertions that a value meets when it meets both sets.
Json intersect(Json left, const Json& right);

// The types that the assertions name, or else those that their keywords are about. Empty if any
// value will do.
std::vector<std::string> types_of(const Json& assertions);

// The values that `const` and `enum` allow and that have an allowed type.
Json listed_values(const Json& assertions);

// Whether it is evident that no value meets both schemas.
bool are_disjoint(const Json& root, const Json& left, const Json& right);

}  // namespace quire::text::grammar
