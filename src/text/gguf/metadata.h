#pragma once

// The tokenizer and the chat templates in the metadata of a GGUF file. `keys` is an object of
// general.architecture and of those that start with "tokenizer.". `file` names it in errors.

#include <string>

#include "base/json.h"
#include "text/chat/files.h"
#include "text/tokenizer.h"

namespace quire::text::gguf {

Tokenizer read_tokenizer(const std::string& file, Json keys);

ChatTemplateFiles read_chat_templates(const std::string& file, Json keys);

}  // namespace quire::text::gguf
