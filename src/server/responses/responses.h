#pragma once

// OpenAI's Responses API.

#include <string>
#include <vector>

#include "server/routes.h"

namespace quire::server::responses {

std::vector<Route> routes();

// The field table of docs/responses.md.
std::string describe_fields();

}  // namespace quire::server::responses
