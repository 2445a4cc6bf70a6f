#pragma once

#include "server/routes.h"

namespace quire::server {

// The same sink, under the server's eye: the request is logged and recorded as spans if those are
// on, and a shutdown can end its stream.
serving::Service::Sink traced(const Context& context, const http::Request& http_request,
                              const serving::Request& request, serving::Service::Sink sink);
serving::Service::Sink traced(const Context& context, const http::Request& http_request,
                              const serving::PoolingRequest& request, serving::Service::Sink sink);

}  // namespace quire::server
