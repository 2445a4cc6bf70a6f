#include "server/routes.h"

namespace quire::server {

std::vector<Route> all_routes(const Options& options) {
  using enum Route::Kind;
  std::vector<Route> routes{
      {"/v1/chat/completions", "POST", json, create_chat_completion},
      {"/v1/completions", "POST", json, create_completion},
      {"/v1/models", "GET, HEAD", quick, list_models},
      {"/tokenize", "POST", json, tokenize},
      {"/detokenize", "POST", json, detokenize},
  };
  for (const Route& route : operation_routes(options)) routes.push_back(route);
  return routes;
}

}  // namespace quire::server
