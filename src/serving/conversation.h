#pragma once

#include <string>

#include "base/json.h"

namespace quire::serving {

// What a chat template can take.
struct TemplateDialect {
  bool content_parts;
  bool developer_role;
  bool arguments_as_text;  // Of tool calls, where most take an object.
};

// Checks a list of chat messages and rewrites it for a template. Throws a RequestError that gives
// the path of the fault, such as messages[2].content[0].type.
Json normalize_conversation(const Json& messages, TemplateDialect dialect);

// The content of a sound message, with its parts joined.
std::string text_of_message(const Json& message);

// Moves the system messages of a normalized conversation into one that leads it. Returns whether
// that changes anything.
bool join_system_messages(Json& messages);

}  // namespace quire::serving
