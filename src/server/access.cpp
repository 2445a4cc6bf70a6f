#include "server/access.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <string_view>

#include "base/strings.h"
#include "server/errors.h"

namespace quire::server {
namespace {

Digest digest_of(std::string_view key) {
  return Sha256().update(std::as_bytes(std::span(key))).finish();
}

std::optional<std::string_view> bearer_token(const http::Request& request) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view header = request.header("Authorization").value_or("");
  if (!http::equal_ignoring_case(header.substr(0, kScheme.size()), kScheme)) return std::nullopt;
  return trim(header.substr(kScheme.size()));
}

bool allows(const std::vector<std::string>& allowed, std::string_view name) {
  return std::ranges::any_of(allowed, [&](const std::string& each) {
    return each == "*" || http::equal_ignoring_case(each, name);
  });
}

bool allows_headers(const CorsOptions& options, std::string_view list) {
  static const std::vector<std::string> always{"", "Accept", "Accept-Language", "Content-Language",
                                               "Content-Type"};
  for (const auto part : std::views::split(list, ',')) {
    const std::string_view name = trim({part.begin(), part.end()});
    if (!allows(always, name) && !allows(options.headers, name)) return false;
  }
  return true;
}

void answer_preflight(const CorsOptions& options, bool origin_allowed, std::string_view method,
                      http::Exchange& exchange) {
  const auto headers = exchange.request().header("Access-Control-Request-Headers");
  if (!origin_allowed || !allows(options.methods, method) ||
      !allows_headers(options, headers.value_or(""))) {
    refuse(exchange, Problem::plain(400, "Disallowed CORS origin, method or headers."));
    return;
  }
  exchange.add_header("Access-Control-Allow-Methods", std::string(method));
  if (headers) exchange.add_header("Access-Control-Allow-Headers", std::string(*headers));
  exchange.add_header("Access-Control-Max-Age", "600");
  exchange.respond({.body = "OK", .content_type = "text/plain; charset=utf-8"});
}

}  // namespace

ApiKeys::ApiKeys(const std::vector<std::string>& keys) {
  for (const std::string& given : keys) {
    const std::string_view key = trim(given);  // No header can carry the spaces around it.
    if (key.empty()) throw Error("an API key cannot be empty");
    digests_.push_back(digest_of(key));
  }
}

bool ApiKeys::admit(const http::Request& request) const {
  const auto is_key = [&](std::optional<std::string_view> given) {
    return given && std::ranges::find(digests_, digest_of(*given)) != digests_.end();
  };
  return digests_.empty() || is_key(bearer_token(request)) || is_key(request.header("X-Api-Key"));
}

void apply_cors(const CorsOptions& options, http::Exchange& exchange) {
  const http::Request& request = exchange.request();
  const auto origin = request.header("Origin");
  if (!origin) return;
  const bool allowed = allows(options.origins, *origin);
  // Browsers refuse the wildcard along with credentials.
  const bool wildcard = allows(options.origins, "*") && !options.credentials;
  if (!wildcard) exchange.add_header("Vary", "Origin");
  if (allowed) {
    exchange.add_header("Access-Control-Allow-Origin", wildcard ? "*" : std::string(*origin));
    if (options.credentials) exchange.add_header("Access-Control-Allow-Credentials", "true");
  }
  const auto method = request.header("Access-Control-Request-Method");
  if (request.method == "OPTIONS" && method) answer_preflight(options, allowed, *method, exchange);
}

}  // namespace quire::server
