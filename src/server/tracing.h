#pragma once

#include "server/routes.h"

namespace quire::server {

// The same sink, which also records the request as a span if the server exports traces.
serving::Service::Sink traced(const Context& context, const http::Request& http_request,
                              const serving::Request& request, serving::Service::Sink sink);

}  // namespace quire::server
