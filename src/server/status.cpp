// The routes that say what is served and how it is doing.

#include <algorithm>

#include "base/strings.h"
#include "base/version.h"
#include "server/errors.h"
#include "server/json_writer.h"
#include "server/metrics.h"
#include "server/operations.h"
#include "server/request_id.h"
#include "server/routes.h"
#include "serving/lora/registry.h"

namespace quire::server {
namespace {

// A relic of OpenAI's first API, which some clients still require.
void write_permission(JsonWriter& json, int64_t created) {
  json.member("id", "modelperm-" + random_id());
  json.member("object", "model_permission");
  json.member("created", created);
  json.member("allow_create_engine", false);
  json.member("allow_sampling", true);
  json.member("allow_logprobs", true);
  json.member("allow_search_indices", false);
  json.member("allow_view", true);
  json.member("allow_fine_tuning", false);
  json.member("organization", "*");
  json.member("group", nullptr);
  json.member("is_blocking", false);
}

void write_card(JsonWriter& json, const Context& context, const std::string& name,
                const std::string& root, const std::optional<std::string>& parent) {
  json.member("id", name);
  json.member("object", "model");
  json.member("created", context.started);
  json.member("owned_by", "vllm");  // Gateways tell the dialect by this.
  json.member("root", root);
  json.member("parent", parent);
  json.member("max_model_len", context.service.model().context());
  json.key("permission").array([&] {
    json.object([&] { write_permission(json, context.started); });
  });
}

bool names_base(const Options& options, const std::string& name) {
  return name.empty() || std::ranges::count(options.model_names, name) > 0;
}

[[noreturn]] void refuse_model(const std::string& name) {
  throw UnknownModel("model", "The model `{:.200}` does not exist.", name);
}

}  // namespace

Field model_field(std::string& name) {
  return field("model", name, kind::text(), "A name from `/v1/models`. Any other gets 404.");
}

void Context::check_model(const std::string& name) const {
  if (!names_base(options, name) && !service.adapters().contains(name)) refuse_model(name);
}

std::shared_ptr<const Adapter> Context::find_adapter(const std::string& name) const {
  if (names_base(options, name)) return nullptr;
  std::shared_ptr<const Adapter> adapter = service.adapters().find(name);
  if (!adapter) refuse_model(name);
  return adapter;
}

std::optional<int> Context::find_replica(const http::Request& request) const {
  constexpr auto kHeader = "X-data-parallel-rank";
  const int replicas = service.model().replicas;
  const std::optional<std::string_view> given = request.header(kHeader);
  if (!given || replicas == 1) return std::nullopt;
  const std::optional<int> replica = to_number<int>(*given);
  if (!replica || *replica < 0 || *replica >= replicas)
    throw RequestError(kHeader, "{} must be from 0 to {}.", kHeader, replicas - 1);
  return replica;
}

void list_models(const Context& context, const ExchangePtr& exchange) {
  exchange->respond(
      {.body = json_object([&](JsonWriter& json) {
         json.member("object", "list");
         json.key("data").array([&] {
           for (const std::string& name : context.options.model_names) {
             json.object(
                 [&] { write_card(json, context, name, context.model_root, std::nullopt); });
           }
           for (const serving::AdapterSource& adapter : context.service.adapters().list()) {
             const std::string& parent =
                 adapter.parent.empty() ? context.model_name() : adapter.parent;
             json.object([&] { write_card(json, context, adapter.name, adapter.path, parent); });
           }
         });
       })});
}

void report_health(const Context& context, const ExchangePtr& exchange) {
  const bool leaving = context.service.failure() || context.operations->open_requests.draining();
  exchange->respond({.status = leaving ? 503 : 200, .content_type = ""});
}

void report_version(const Context& /*context*/, const ExchangePtr& exchange) {
  exchange->respond(
      {.body = json_object([](JsonWriter& json) { json.member("version", version()); })});
}

void report_metrics(const Context& context, const ExchangePtr& exchange) {
  exchange->respond({.body = context.metrics != nullptr ? context.metrics->render() : "",
                     .content_type = "text/plain; version=0.0.4; charset=utf-8"});
}

void report_load(const Context& context, const ExchangePtr& exchange) {
  const int load = context.operations->open_requests.load();
  exchange->respond(
      {.body = json_object([&](JsonWriter& json) { json.member("server_load", load); })});
}

std::vector<Route> operation_routes(const Options& options) {
  using enum Route::Kind;
  std::vector<Route> routes{
      {"/health", "GET, HEAD", probe, report_health, "Whether the server takes work"},
      {"/ping", "GET, HEAD, POST", probe, report_health, "The same as /health"},
      {"/version", "GET, HEAD", probe, report_version, "The version"},
      {"/metrics", "GET, HEAD", probe, report_metrics, "Metrics for Prometheus"},
  };
  if (options.track_load)
    routes.push_back({"/load", "GET, HEAD", quick, report_load, "The number of open requests"});
  if (options.development_routes) {
    for (const Route& route : control_routes()) routes.push_back(route);
  }
  return routes;
}

}  // namespace quire::server
