#include "server/routes.h"

#include <algorithm>

#include "server/anthropic/messages.h"
#include "server/audio/transcriptions.h"
#include "server/openapi.h"
#include "server/page.h"
#include "server/pooling/pooling.h"
#include "server/responses/responses.h"

namespace quire::server {

bool Route::matches(std::string_view request_path) const {
  constexpr std::string_view kId = "{id}";
  if (request_path.size() > 1 && request_path.ends_with('/')) request_path.remove_suffix(1);
  const size_t start = path.find(kId);
  if (start == std::string_view::npos) return request_path == path;
  if (!request_path.starts_with(path.substr(0, start))) return false;
  const size_t end = std::min(request_path.find('/', start), request_path.size());
  return end > start && request_path.substr(end) == path.substr(start + kId.size());
}

std::vector<Route> all_routes(const Context& context) {
  using enum Route::Kind;
  std::vector<Route> routes;
  const auto add = [&](const std::vector<Route>& more) {
    routes.insert(routes.end(), more.begin(), more.end());
  };
  if (const std::optional<serving::PoolingModel>& model = context.service.model().pooling) {
    add(pooling::vector_routes(*model));
    if (model->scores_pairs()) add(pooling::score_routes());
  } else if (context.service.speech() != nullptr) {
    add(audio::routes());
  } else {
    add({
        {"/v1/chat/completions", "POST", json, create_chat_completion,
         "The next turn of a conversation", chat_completion_schema},
        {"/v1/completions", "POST", json, create_completion,
         "Text that continues one or more prompts", completion_schema},
    });
    add(responses::routes());
    add(anthropic::routes());
  }
  add({
      {"/v1/models", "GET, HEAD", quick, list_models, "A card for each served name"},
      {"/tokenize", "POST", json, tokenize, "The tokens of a text or a conversation",
       tokenize_schema},
      {"/detokenize", "POST", json, detokenize, "The text of tokens", detokenize_schema},
      {"/openapi.json", "GET, HEAD", quick, report_openapi, "This description"},
      page_route(),
  });
  if (context.options.adapter_routes && context.service.model().scheduler.adapter_slots > 0)
    add(adapter_routes());
  add(operation_routes(context.options));
  return routes;
}

}  // namespace quire::server
