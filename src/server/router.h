#pragma once

#include "server/access.h"
#include "server/http/exchange.h"
#include "server/routes.h"

namespace quire::server {

// Decides who may call what, and on which thread.
class Router final : public http::Handler {
 public:
  Router(Context context, ApiKeys keys) : context_(std::move(context)), keys_(std::move(keys)) {}

  void screen(http::Exchange& exchange) override;
  size_t body_limit(const http::Request& request) const override;
  void handle(const ExchangePtr& exchange) override;
  void reject(http::Exchange& exchange, int status, std::string_view reason) override;
  void note_answer(const http::Request& request, int status) override;
  void note_end(http::Exchange& exchange) override;

 private:
  const Route* find_route(std::string_view path) const;

  Context context_;
  std::vector<Route> routes_ = all_routes(context_);
  ApiKeys keys_;
};

}  // namespace quire::server
