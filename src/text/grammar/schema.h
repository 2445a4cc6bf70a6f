#pragma once

#include "base/json.h"

namespace quire::text::grammar {

struct SchemaOptions {
  bool closed_objects = false;
  bool escapes = true;  // Strings are written as JSON writes them, and not as in XML.
};

// Rewrites a JSON schema in the keywords that XGrammar keeps faithfully: it passes over others in
// silence. Every value of the result is a value of `schema`. Throws an Error that names a keyword
// that cannot be kept, and its place.
Json plain_schema(const Json& schema, SchemaOptions options);

}  // namespace quire::text::grammar
