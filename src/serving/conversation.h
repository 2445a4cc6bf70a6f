#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "serving/media/attachment.h"

namespace quire::serving {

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

// Those that the parts of messages name, in order. Both pass over faults in anything else, and the
// second throws a RequestError for one in such a part.
bool has_attachments(const Json& messages);
std::vector<Attachment> find_attachments(const Json& messages);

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
