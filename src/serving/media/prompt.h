#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "serving/conversation.h"
#include "serving/media/attachment.h"
#include "serving/service.h"

namespace quire::serving {

struct MediaPrompt {
  std::vector<TokenId> tokens;
  engine::Media media;
};

// Replaces each placeholder with what its attachment becomes. Both throw a RequestError, which
// blames an attachment or `field`.
MediaPrompt place_attachments(const Service& service, const Request& request, std::string_view text,
                              bool add_special_tokens, const Attachments& attachments,
                              const std::string& field);
MediaPrompt place_attachments(const Service& service, const Request& request,
                              const std::vector<TokenId>& tokens, const Attachments& attachments,
                              const std::string& field);

// Throws a RequestError unless the model takes them.
Placeholders placeholders_for(const Service& service, const std::vector<Attachment>& attachments);

}  // namespace quire::serving
