#pragma once

#include <string>
#include <string_view>

#include "base/json.h"

namespace quire::serving {

// Messages, parts and tool calls. Each takes a hundred times the memory of the shortest JSON that
// can spell it.
inline constexpr size_t kMaxChatItems = 100'000;

// What a chat template can take.
struct TemplateDialect {
  bool content_parts;
  bool developer_role;
  bool arguments_as_text;  // Of tool calls, where most take an object.
};

// What stands for a conversation's images and videos in its prompt.
struct Placeholders {
  struct OfKind {
    std::string text;
    std::string marker;  // The part of it that is counted.
    size_t count = 0;
  };

  OfKind image;
  OfKind video;
  bool as_text = false;  // Otherwise the template is given parts, and writes them itself.

  bool are_all_in(std::string_view prompt) const;
};

// Checks a list of chat messages and rewrites it for a template. Throws a RequestError that gives
// the path of the fault, such as messages[2].content[0].type.
Json normalize_conversation(const Json& messages, TemplateDialect dialect,
                            const Placeholders& placeholders = {});

// The content of a sound message, with its text parts joined.
std::string text_of_message(const Json& message);

// Moves the system messages of a normalized conversation into one that leads it. Returns whether
// that changes anything.
bool join_system_messages(Json& messages);

}  // namespace quire::serving
