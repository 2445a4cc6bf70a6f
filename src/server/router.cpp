#include "server/router.h"

#include <algorithm>

#include "base/log.h"
#include "hub/http.h"
#include "server/errors.h"
#include "server/http/form.h"
#include "server/operations.h"
#include "server/request_id.h"
#include "server/workers.h"
#include "serving/media/reader.h"

namespace quire::server {
namespace {

constexpr size_t kMaxJsonBytes = size_t{32} << 20;
constexpr size_t kMaxUnusedBodyBytes = size_t{4} << 10;

bool is_probe(const Route* route) { return route != nullptr && route->kind == Route::Kind::probe; }

// Refusing other types also keeps a web page's form from calling a server on the user's machine.
void check_content_type(const http::Request& request) {
  const std::string_view type = request.header("Content-Type").value_or("application/json");
  if (!http::equal_ignoring_case(type.substr(0, type.find_first_of("; ")), "application/json")) {
    throw ShapeError("", "Unsupported Media Type: Content-Type must be application/json.");
  }
}

void set_request_id(http::Exchange& exchange, bool always) {
  http::Request& request = exchange.request();
  if (always && !request.header("X-Request-Id"))
    request.headers.emplace_back("X-Request-Id", random_id());
  const auto id = request.header("X-Request-Id");
  request.id = id ? *id : random_id();
  if (!id) return;
  if (id->size() > kMaxRequestIdBytes) {
    throw RequestError("", "X-Request-Id is longer than {} bytes.", kMaxRequestIdBytes);
  }
  exchange.add_header("X-Request-Id", std::string(*id));
}

// A proxy may or may not have taken the prefix off.
void strip_root(std::string& path, const std::string& root) {
  if (path == root) path += '/';
  if (path.starts_with(root) && path[root.size()] == '/') path.erase(0, root.size());
}

std::string printable(std::string_view path) {
  constexpr size_t kMaxBytes = 200;
  return hub::http::escape(path.substr(0, kMaxBytes), "/%:@!$&()*+,;=");
}

}  // namespace

const Route* Router::find_route(std::string_view path) const {
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  const auto route =
      std::ranges::find_if(routes_, [&](const Route& each) { return each.matches(path); });
  return route == routes_.end() ? nullptr : &*route;
}

void Router::screen(http::Exchange& exchange) {
  http::Request& request = exchange.request();
  strip_root(request.path, context_.options.root_path);
  const Route* route = find_route(request.path);
  const bool has_body = route != nullptr && route->has_body();
  OpenRequests& open_requests = context_.operations->open_requests;
  open_requests.add(exchange, has_body);
  answer_or_refuse(exchange, [&] {
    set_request_id(exchange, context_.options.request_id_headers);
    apply_cors(context_.options.cors, exchange);
    if (exchange.answered()) return;
    if (request.method != "OPTIONS" && !is_probe(route) && !keys_.admit(request)) {
      exchange.add_header("WWW-Authenticate", "Bearer");
      exchange.respond({401, R"({"error":"Unauthorized"})"});
    } else if (route == nullptr) {
      reject(exchange, 404, fmt::format("There is no route {}.", printable(request.path)));
    } else if (!route->takes(request.method)) {
      exchange.add_header("Allow", std::string(route->methods));
      reject(exchange, 405, fmt::format("{} takes {}.", route->path, route->methods));
    } else if (open_requests.draining() && !is_probe(route)) {
      OpenRequests::turn_away(exchange);
    } else if (has_body && (route->kind != Route::Kind::upload || !http::is_form(request))) {
      check_content_type(request);
    }
  });
}

size_t Router::body_limit(const http::Request& request) const {
  const Route* route = find_route(request.path);
  if (route == nullptr || !route->has_body()) return kMaxUnusedBodyBytes;
  if (route->kind == Route::Kind::json) return kMaxJsonBytes;
  // A file that is a little too large is read, and gets an answer that says so.
  const auto file_bytes = static_cast<size_t>(context_.service.media().options().audio_mebibytes)
                          << 20;
  return file_bytes + kMaxJsonBytes;
}

void Router::handle(const ExchangePtr& exchange) {
  const Route* route = find_route(exchange->request().path);
  auto answer = [this, route, exchange] {
    if (exchange->closed()) return;
    answer_or_refuse(*exchange, [&] { route->answer(context_, exchange); });
    exchange->request().share.reset();
  };
  if (route->has_body()) {
    const bool small = exchange->request().body.size() <= http::kSmallBodyBytes;
    (small ? context_.lanes.small_bodies : context_.lanes.large_bodies).run(std::move(answer));
  } else {
    answer();
  }
}

void Router::reject(http::Exchange& exchange, int status, std::string_view reason) {
  refuse(exchange, Problem::plain(status, reason));
}

void Router::note_end(http::Exchange& exchange) {
  context_.operations->open_requests.remove(exchange);
}

void Router::note_answer(const http::Request& request, int status) {
  if (!context_.options.access_log || is_probe(find_route(request.path))) return;
  log::info("{} \"{:.20} {}\" {}", request.peer, request.method, printable(request.path), status);
}

}  // namespace quire::server
