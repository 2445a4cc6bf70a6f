#pragma once

#include <span>
#include <string>

#include "server/routes.h"

namespace quire::server {

// An OpenAPI 3.1 document.
std::string describe_routes(std::span<const Route> routes);

void report_openapi(const Context& context, const ExchangePtr& exchange);

}  // namespace quire::server
