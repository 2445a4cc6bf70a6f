// The routes that load and unload LoRA adapters.

#include <algorithm>
#include <utility>

#include "server/errors.h"
#include "server/routes.h"
#include "serving/lora/registry.h"

namespace quire::server {
namespace {

constexpr int kMaxNameBytes = 256;
constexpr int kMaxPathBytes = 4096;

struct Call {
  serving::AdapterSource source;
  bool replaces = false;

  Fields name_fields() {
    return {required(field("lora_name", source.name, kind::text(kMaxNameBytes),
                           "What requests give as `model`."))};
  }

  Fields fields() {
    return name_fields() +
           Fields{required(field("lora_path", source.path, kind::text(kMaxPathBytes),
                                 "A folder of the server's, or a name on the Hub.")),
                  field("load_inplace", replaces, kind::boolean(),
                        "Replace an adapter of that name.")};
  }
};

void confirm(const ExchangePtr& exchange, const Call& call, std::string_view done) {
  exchange->add_header("X-Content-Type-Options", "nosniff");
  exchange->respond(
      {.body = fmt::format("Success: LoRA adapter '{}' {} successfully.", call.source.name, done),
       .content_type = "text/plain; charset=utf-8"});
}

void load(const Context& context, const ExchangePtr& exchange) {
  Call call;
  const auto body = read_body(std::move(exchange->request().body), call.fields());
  const std::string& name = call.source.name;
  if (name.empty() || call.source.path.empty())
    throw RequestError(name.empty() ? "lora_name" : "lora_path",
                       "Neither lora_name nor lora_path can be empty.");
  if (std::ranges::count(context.options.model_names, name) > 0)
    throw RequestError("lora_name", "lora_name cannot be a name of the model itself.");
  try {
    context.service.adapters().add(name, call.source, call.replaces);
  } catch (const serving::lora::MissingAdapter& fault) {
    throw NotFound("lora_path", "{}", fault.what());
  }
  confirm(exchange, call, "added");
}

void unload(const Context& context, const ExchangePtr& exchange) {
  Call call;
  const auto body = read_body(std::move(exchange->request().body), call.name_fields());
  if (!context.service.adapters().remove(call.source.name))
    throw NotFound("lora_name", "The LoRA adapter '{}' cannot be found.", call.source.name);
  confirm(exchange, call, "removed");
}

}  // namespace

std::vector<Route> adapter_routes() {
  return {
      {"/v1/load_lora_adapter", "POST", Route::Kind::json, load, "Makes an adapter available",
       [] { return schema_of(Call().fields()); }},
      {"/v1/unload_lora_adapter", "POST", Route::Kind::json, unload,
       "Withdraws an adapter. Open requests go on with it",
       [] { return schema_of(Call().name_fields()); }},
  };
}

}  // namespace quire::server
