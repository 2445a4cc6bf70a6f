#pragma once

// The images, videos and recordings that the parts of chat messages name. Faults in anything else
// are passed over.

#include <optional>
#include <vector>

#include "base/json.h"
#include "serving/media/attachment.h"

namespace quire::serving {

// Nothing for any other part.
std::optional<Attachment::Kind> attachment_kind(const Json& part);

bool has_attachment(const Json& message);
bool has_attachments(const Json& messages);

// In order. Throws a RequestError for a fault in such a part.
std::vector<Attachment> find_attachments(const Json& messages);

}  // namespace quire::serving
