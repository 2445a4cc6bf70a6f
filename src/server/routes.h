#pragma once

// Each route answers its exchange, now or later, or throws what errors.h turns into an answer.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "server/fields.h"
#include "server/http/exchange.h"
#include "server/server.h"
#include "serving/service.h"

namespace quire::server {

class Metrics;
struct Operations;
struct Lanes;
class ResponseStore;

std::shared_ptr<ResponseStore> make_response_store();

// What routes work with. It outlives every request.
struct Context {
  serving::Service& service;
  Lanes& lanes;
  const Metrics* metrics;            // Null if they are off.
  Options options;                   // With at least one model name.
  std::string model_root;            // The folder or the Hub name.
  int64_t started;                   // Unix time.
  Operations* operations = nullptr;  // Traces, load and draining. Null outside a server.
  std::shared_ptr<ResponseStore> responses = make_response_store();

  const std::string& model_name(const Adapter* adapter = nullptr) const {
    return adapter != nullptr ? adapter->name : options.model_names.front();
  }

  // Both throw UnknownModel. A request need not name a model. The second gives null for the model
  // itself, and may have to read the adapter's files.
  void check_model(const std::string& name) const;
  std::shared_ptr<const Adapter> find_adapter(const std::string& name) const;
  // The one that a router has chosen. Throws a RequestError.
  std::optional<int> find_replica(const http::Request& request) const;
};

// Of the text that a reply makes of a request's tokens, or repeats from it.
inline constexpr size_t kMaxRepeatedBytes = size_t{64} << 20;

using ExchangePtr = std::shared_ptr<http::Exchange>;

struct Route {
  enum class Kind {
    probe,   // Needs no key, is not logged, and is answered at once.
    quick,   // Answered at once.
    json,    // Takes a JSON body, and runs on a worker.
    upload,  // The same, but the body may also be a form with a file.
  };

  std::string_view path;  // One of its segments may be {id}.
  std::string_view methods;
  Kind kind;
  void (*answer)(const Context&, const ExchangePtr&);
  // For /openapi.json: what it does, and the schema_of() its body's fields.
  std::string_view summary;
  std::string (*body_schema)() = nullptr;

  bool has_body() const { return kind == Kind::json || kind == Kind::upload; }

  // A slash at the end of `request_path` makes no difference.
  bool matches(std::string_view request_path) const;

  bool takes(const std::string& method) const {
    return fmt::format(" {},", methods).find(' ' + method + ',') != std::string::npos;
  }
};

// Those that the model has a use for.
std::vector<Route> all_routes(const Context& context);

// Those among them that are for running the server: probes, metrics, sleep.
std::vector<Route> operation_routes(const Options& options);

// Those that load and unload adapters.
std::vector<Route> adapter_routes();

Field model_field(std::string& name);

void create_completion(const Context& context, const ExchangePtr& exchange);
void create_chat_completion(const Context& context, const ExchangePtr& exchange);
void list_models(const Context& context, const ExchangePtr& exchange);
void tokenize(const Context& context, const ExchangePtr& exchange);
void detokenize(const Context& context, const ExchangePtr& exchange);

// The schemas of their bodies.
std::string completion_schema();
std::string chat_completion_schema();
std::string tokenize_schema();
std::string detokenize_schema();

// The field tables of docs/api.md.
std::string describe_generation();
std::string describe_completion();
std::string describe_conversation();
std::string describe_chat_completion();
std::string describe_tokenize();
std::string describe_detokenize();

}  // namespace quire::server
