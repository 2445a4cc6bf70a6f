#pragma once

// Anthropic's Messages API.

#include <string>
#include <vector>

#include "server/errors.h"
#include "server/routes.h"

namespace quire::server::anthropic {

inline constexpr std::string_view kPath = "/v1/messages";

std::vector<Route> routes();

// The problem, as this API words it.
std::string error_json(const Problem& problem);

// The field tables of docs/messages.md.
std::string describe_prompt();
std::string describe_generation();

}  // namespace quire::server::anthropic
