#pragma once

#include <string>

#include "server/otlp/settings.h"

namespace quire::server::otlp {

// Sends one encoded batch, and waits for the collector to accept it. Throws an Error.
void deliver(const Collector& collector, std::string batch);

}  // namespace quire::server::otlp
