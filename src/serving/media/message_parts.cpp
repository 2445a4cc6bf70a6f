#include "serving/media/message_parts.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "serving/conversation.h"
#include "serving/request_node.h"

namespace quire::serving {
namespace {

Attachment read_attachment(const RequestNode& part, Attachment::Kind kind) {
  Attachment attachment{kind, part.path};
  if (kind == Attachment::Kind::audio) return attachment;
  const bool is_image = kind == Attachment::Kind::image;
  const char* key = is_image ? "image_url" : "video_url";
  for (const char* other : {is_image ? "image" : "video", "url"}) {
    if (!part[key].present() && part[other].present()) key = other;
  }
  const RequestNode place = part[key];
  const auto add = [&](const RequestNode& node) {
    attachment.sources.emplace_back(
        Attachment::Url{(node.value.is_object() ? node["url"] : node).text()});
  };
  if (is_image || !place.value.is_array()) {
    add(place);
  } else {
    place.for_each(add);
    attachment.frames.emplace();
  }
  return attachment;
}

}  // namespace

std::optional<Attachment::Kind> attachment_kind(const Json& part) {
  using enum Attachment::Kind;
  const auto type = part.find("type");
  if (type == part.end()) return std::nullopt;
  if (*type == "image_url" || *type == "input_image" || *type == "image") return image;
  if (*type == "video_url" || *type == "video") return video;
  if (*type == "input_audio" || *type == "audio_url") return audio;
  return std::nullopt;
}

bool has_attachment(const Json& message) {
  const auto content = message.find("content");
  return content != message.end() && content->is_array() &&
         std::ranges::any_of(*content,
                             [](const Json& part) { return attachment_kind(part).has_value(); });
}

bool has_attachments(const Json& messages) {
  return messages.is_array() && std::ranges::any_of(messages, has_attachment);
}

std::vector<Attachment> find_attachments(const Json& messages) {
  std::vector<Attachment> attachments;
  if (!has_attachments(messages)) return attachments;
  RequestNode{messages, "messages"}.for_each([&](const RequestNode& message) {
    if (!has_attachment(message.value)) return;
    // Those may be moved, and joined.
    const bool is_system =
        message["role"].value == "system" || message["role"].value == "developer";
    message["content"].for_each([&](const RequestNode& part) {
      const std::optional<Attachment::Kind> kind = attachment_kind(part.value);
      if (!kind) return;
      part.expect(!is_system, "text, in a system message");
      if (attachments.size() <= kMaxChatItems) attachments.push_back(read_attachment(part, *kind));
    });
  });
  return attachments;
}

}  // namespace quire::serving
