#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/api_client.h"
#include "cli/bench/serve/settings.h"
#include "hub/http.h"

namespace quire::cli::bench {

// For the server's list of models.
ApiClient make_client(const ServerSettings& server);

// A GET, with the key and the headers that the flags give.
hub::http::Request make_request(const ServerSettings& server, const std::string& path);

// One for each job, ready to send, so that none is built while the clock runs.
std::vector<hub::http::Request> make_requests(std::span<const Job> jobs, const Settings& settings);

}  // namespace quire::cli::bench
