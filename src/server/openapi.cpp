// GET /openapi.json

#include "server/openapi.h"

#include <array>
#include <utility>

#include "base/version.h"
#include "server/json_writer.h"

namespace quire::server {
namespace {

// HEAD goes without saying.
constexpr std::array<std::pair<const char*, const char*>, 3> kMethods{
    {{"GET", "get"}, {"POST", "post"}, {"DELETE", "delete"}}};

constexpr std::string_view kIdParameters =
    R"([{"name":"id","in":"path","required":true,"schema":{"type":"string","minLength":1}}])";

constexpr std::string_view kResponses =
    R"({"200":{"description":"The answer."},)"
    R"("default":{"description":"A refusal or a fault, which the body explains.",)"
    R"("content":{"application/json":{"schema":{"type":"object","required":["error"]}}}}})";

constexpr std::string_view kComponents =
    R"({"securitySchemes":{"bearer":{"type":"http","scheme":"bearer"},)"
    R"("key":{"type":"apiKey","in":"header","name":"x-api-key"}}})";

// The last is for a server that has no key.
constexpr std::string_view kSecurity = R"([{"bearer":[]},{"key":[]},{}])";

void write_body(JsonWriter& json, const Route& route) {
  json.member("required", true);
  json.key("content").object([&] {
    const auto write_schema = [&] {
      json.key("schema").literal(route.body_schema != nullptr ? route.body_schema()
                                                              : R"({"type":"object"})");
    };
    if (route.kind == Route::Kind::upload) json.key("multipart/form-data").object(write_schema);
    json.key("application/json").object(write_schema);
  });
}

void write_operation(JsonWriter& json, const Route& route) {
  if (!route.summary.empty()) json.member("summary", route.summary);
  if (route.path.find("{id}") != std::string_view::npos) {
    json.key("parameters").literal(kIdParameters);
  }
  if (route.has_body()) json.key("requestBody").object([&] { write_body(json, route); });
  json.key("responses").literal(kResponses);
  if (route.kind != Route::Kind::probe) json.key("security").literal(kSecurity);
}

void write_path(JsonWriter& json, const Route& route) {
  for (const auto& [method, key] : kMethods) {
    if (route.takes(method)) json.key(key).object([&] { write_operation(json, route); });
  }
}

}  // namespace

std::string describe_routes(std::span<const Route> routes) {
  return json_object([&](JsonWriter& json) {
    json.member("openapi", "3.1.0");
    json.key("info").object([&] {
      json.member("title", "Quire");
      json.member("version", version());
    });
    json.key("paths").object([&] {
      for (const Route& route : routes)
        json.key(route.path).object([&] { write_path(json, route); });
    });
    json.key("components").literal(kComponents);
  });
}

void report_openapi(const Context& context, const ExchangePtr& exchange) {
  exchange->respond({.body = describe_routes(all_routes(context))});
}

}  // namespace quire::server
