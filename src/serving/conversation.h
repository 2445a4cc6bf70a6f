#pragma once

#include "base/json.h"

namespace quire::serving {

// What a chat template can take.
struct TemplateDialect {
  bool content_parts;
  bool developer_role;
};

// Checks a list of chat messages and rewrites it for a template. Throws a RequestError that gives
// the path of the fault, such as messages[2].content[0].type.
Json normalize_conversation(const Json& messages, TemplateDialect dialect);

}  // namespace quire::serving
