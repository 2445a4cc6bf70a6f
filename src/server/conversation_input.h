#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/fields.h"
#include "server/server.h"
#include "serving/chat.h"

namespace quire::server {

// The fields that make a prompt of a conversation. It points into the request's body.
struct ConversationInput {
  serving::Chat chat;
  const Json* documents = nullptr;
  const Json* template_variables = nullptr;
  std::optional<bool> add_generation_prompt;
  std::shared_ptr<const Json> variables;  // What the chat points to.

  Fields fields();

  // Completes `chat`, once the fields are read. Throws a RequestError.
  void finish(const Options& options);

  // Whose turn the prompt ends in. Called once the messages are checked.
  std::string next_role(const std::string& response_role) const;
};

}  // namespace quire::server
