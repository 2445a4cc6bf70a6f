#pragma once

#include <vector>

#include "server/http/exchange.h"
#include "server/http/port.h"

namespace quire::server::http {

// Speaks HTTP/1.1 on listening sockets, on the calling thread, for as long as the process lives.
[[noreturn]] void run_transport(std::vector<Port::Socket> sockets, Handler& handler);

}  // namespace quire::server::http
