#pragma once

// The template that comes with gpt-oss only sketches Harmony. It drops all of a message's calls but
// the first, quotes their results, and fails on a tool with no description or on a call that has
// both reasoning and text. vLLM does not use it either.

#include <string_view>

#include "text/chat/files.h"

namespace quire::text {

bool is_gpt_oss_template(std::string_view text);

// Writes a conversation as the openai-harmony library does.
TemplateSource harmony_template();

}  // namespace quire::text
