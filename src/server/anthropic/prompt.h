#pragma once

#include "server/chat_draft.h"
#include "server/fields.h"

namespace quire::server::anthropic {

// The fields that make a prompt. It points into the request's body.
class Prompt {
 public:
  Fields fields();
  Field effort_field() { return draft_.effort_field(); }

  // Called once, after the fields have been read. Throws a RequestError.
  ChatDraft finish();

 private:
  Field tool_choice_field();
  Field thinking_field();

  ChatDraft draft_;
  const Json* system_ = nullptr;
  const Json* messages_ = nullptr;
  const Json* tools_ = nullptr;
};

}  // namespace quire::server::anthropic
