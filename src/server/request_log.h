#pragma once

#include <string_view>

#include "server/routes.h"

namespace quire::server {

// Logs the settings that a request gives, and at debug level its prompts.
void log_request(const Context& context, std::string_view id, const serving::Request& request);

}  // namespace quire::server
