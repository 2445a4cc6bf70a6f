#include "server/routes.h"

#include <algorithm>

namespace quire::server {

std::shared_ptr<ResponseStore> make_response_store() { return nullptr; }

bool Route::matches(std::string_view request_path) const {
  constexpr std::string_view kId = "{id}";
  if (request_path.size() > 1 && request_path.ends_with('/')) request_path.remove_suffix(1);
  const size_t start = path.find(kId);
  if (start == std::string_view::npos) return request_path == path;
  if (!request_path.starts_with(path.substr(0, start))) return false;
  const size_t end = std::min(request_path.find('/', start), request_path.size());
  return end > start && request_path.substr(end) == path.substr(start + kId.size());
}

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
