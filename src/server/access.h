#pragma once

#include <string>
#include <vector>

#include "base/sha256.h"
#include "server/http/exchange.h"
#include "server/server.h"

namespace quire::server {

class ApiKeys {
 public:
  explicit ApiKeys(const std::vector<std::string>& keys);

  // Whether the request bears one of the keys, or none is needed.
  bool admit(const http::Request& request) const;

 private:
  // The time that comparing digests takes tells nothing about a key.
  std::vector<Digest> digests_;
};

// Adds the headers that let a web page read the answer, and answers a preflight request.
void apply_cors(const CorsOptions& options, http::Exchange& exchange);

}  // namespace quire::server
