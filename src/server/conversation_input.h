#pragma once

#include <optional>
#include <string>

#include "server/fields.h"
#include "serving/text_codec.h"

namespace quire::server {

// The fields that make a prompt of a conversation. It points into the request's body.
struct ConversationInput {
  const Json* messages = nullptr;
  const Json* tools = nullptr;
  const Json* documents = nullptr;
  const Json* template_variables = nullptr;
  std::optional<std::string> reasoning_effort;
  std::optional<bool> add_generation_prompt;
  bool continue_final_message = false;

  Fields fields();

  bool has_tools() const;

  // Throws a RequestError.
  std::string render(const serving::TextCodec& codec) const;

  // Whose turn the prompt ends in. Called after render(), which checks the messages.
  std::string next_role(const std::string& response_role) const;
};

}  // namespace quire::server
