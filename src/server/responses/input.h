#pragma once

// The parts of a request that are too deep for fields. Each reader throws a RequestError.

#include <optional>

#include "server/chat_draft.h"
#include "server/json_node.h"
#include "serving/structure.h"

namespace quire::server::responses {

Kind<const Json*> input_kind();
Kind<const Json*> tools_kind();
Kind<const Json*> tool_choice_kind();
Kind<const Json*> format_kind();

// Returns whether the input ends in an unfinished message, for the model to go on with.
bool read_input(const JsonNode& input, Transcript& transcript);

void read_tools(const JsonNode& tools, ChatDraft& draft);
void read_tool_choice(const JsonNode& node, serving::ToolChoice& choice);
std::optional<serving::Structure> read_format(const JsonNode& format);

}  // namespace quire::server::responses
