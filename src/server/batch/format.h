#pragma once

// The lines of OpenAI's batch files, as vLLM reads and writes them.

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "server/batch/files.h"
#include "server/errors.h"
#include "server/routes.h"

namespace quire::server::batch {

struct Order {
  std::string custom_id;           // As JSON.
  std::optional<Problem> problem;  // If set, nothing below is.
  const Route* route = nullptr;
  std::string body;
  int choices = 1;  // Over all prompts. Only an estimate, since the route has yet to check it.
};

// A line may call any of `routes` that takes JSON.
Order read_order(const Line& line, std::span<const Route> routes);

// `answer` is the JSON that the route gave with `status`.
std::string result_line(std::string_view custom_id, int status, std::string_view answer);

}  // namespace quire::server::batch
