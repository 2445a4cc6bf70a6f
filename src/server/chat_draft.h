#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/fields.h"
#include "server/json_node.h"
#include "server/routes.h"
#include "server/transcript.h"
#include "serving/chat.h"

namespace quire::server {

// A chat, as Responses and Messages gather it. It points into the request's body.
struct ChatDraft {
  struct Function {
    std::string name;
    std::optional<std::string> description;
    const Json* parameters = nullptr;
    std::optional<bool> strict;
  };

  Transcript transcript;
  std::vector<Function> functions;
  const Json* template_variables = nullptr;
  std::optional<bool> thinking;  // Unset leaves it to the effort, or to the template.
  bool continues = false;        // The model goes on with the last message.
  serving::Chat settings;        // But for its messages, tools, variables and turn.

  Field template_variables_field();
  Field effort_field();

  // Reads `name`, `description` and `strict`. The protocols differ in what they call the schema.
  void add_function(const JsonNode& tool, std::string_view schema_key);

  // As serving::prepare_chat and serving::tokenize_chat.
  void prepare(const Context& context, const http::Exchange& exchange,
               serving::Request& request) const;
  int count_tokens(const Context& context, const http::Exchange& exchange) const;
};

}  // namespace quire::server
