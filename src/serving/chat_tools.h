#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "serving/chat.h"
#include "serving/structure.h"
#include "text/parsers/format.h"

namespace quire::serving {

// It points into the request's JSON.
struct Tool {
  std::string name;
  const Json* parameters = nullptr;  // A schema. Null if the tool takes none.
  bool strict = false;
};

// Checks a chat's tools, and its choice among them. Throws a RequestError that gives the path of
// the fault, such as tools[1].function.name. `format` is the model's, and may be null.
std::vector<Tool> read_tools(const Chat& chat, const text::parsers::ToolFormat* format);

// The form that the output must take to meet `choice`, strict tools and `answer`, which is the form
// asked of a reply in text. `answer_start` is what the model writes before such a reply. Unset if
// `answer` alone will do. Throws a RequestError.
std::optional<Structure> structure_for_tools(const text::parsers::ToolFormat& format,
                                             std::span<const Tool> tools, const ToolChoice& choice,
                                             const std::optional<Structure>& answer,
                                             std::string_view answer_start);

}  // namespace quire::serving
