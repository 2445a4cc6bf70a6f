#pragma once

#include <vector>

#include "server/http/exchange.h"
#include "server/http/port.h"
#include "server/http/timeouts.h"
#include "server/http/tls.h"

namespace quire::server::http {

// Speaks HTTP/1.1 on listening sockets, on the calling thread, for as long as the process lives.
// `tls` is null for plain HTTP.
[[noreturn]] void run_transport(std::vector<Port::Socket> sockets, Handler& handler,
                                Timeouts timeouts, const TlsContext* tls);

}  // namespace quire::server::http
