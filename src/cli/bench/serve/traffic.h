#pragma once

#include <span>
#include <vector>

#include "cli/bench/serve/outcome.h"
#include "cli/bench/serve/settings.h"
#include "hub/http_loop.h"

namespace quire::cli::bench {

// Seconds from the start, in order. The gaps are scaled so that the last is at count / rate.
std::vector<double> arrival_times(size_t count, const TrafficSettings& traffic, Random& random);

// Sends each request at its time, or as soon after as there is room, and waits for them all.
Run send_all(hub::http::Loop& loop, std::vector<hub::http::Request> requests,
             std::span<const double> arrivals, const TrafficSettings& traffic);

}  // namespace quire::cli::bench
