#include "server/tracing.h"

namespace quire::server {

serving::Service::Sink traced(const Context&, const http::Request&, const serving::Request&,
                              serving::Service::Sink sink) {
  return sink;
}

}  // namespace quire::server
