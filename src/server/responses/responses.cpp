// /v1/responses

#include "server/responses/responses.h"

#include <utility>

#include "server/responses/call.h"
#include "server/tracing.h"
#include "server/workers.h"

namespace quire::server::responses {
namespace {

constexpr std::string_view kStoredPrefix = "/v1/responses/";

FieldNames field_names() {
  return {{"prompts", "input"},
          {"max_tokens", "max_output_tokens"},
          {"logprobs", "top_logprobs"},
          {"biases", "logit_bias"},
          {"stop_strings", "stop"},
          {"stop_tokens", "stop_token_ids"},
          {"allowed_tokens", "allowed_token_ids"}};
}

// The store holds the generation, so it outlives the exchange.
void start_in_background(const Context& context, http::Exchange& exchange, serving::Request request,
                         const std::shared_ptr<Reply>& reply) {
  const std::string id = exchange.request().id;
  std::string queued = reply->body("queued");
  context.responses->add(id, reply->running());
  auto sink = serving::collect([&context, id, reply](std::vector<serving::Output> outputs) {
    context.lanes.replies.run([&context, id, reply, outputs = std::move(outputs)] {
      context.responses->finish(id, reply->finished(outputs.front()));
    });
  });
  try {
    sink = traced(context, exchange.request(), request, std::move(sink));
    context.responses->keep_going(id,
                                  context.service.generate(std::move(request), std::move(sink)));
  } catch (const RequestError& fault) {
    context.responses->erase(id);
    const FieldNames names = field_names();
    const auto name = names.find(fault.field());
    throw RequestError(name == names.end() ? fault.field() : name->second, "{}", fault.what());
  } catch (...) {
    context.responses->erase(id);
    throw;
  }
  exchange.respond({.body = std::move(queued)});
}

void create(const Context& context, const ExchangePtr& exchange) {
  Call call;
  const auto body = read_body(std::move(exchange->request().body), call.fields());
  Heading heading = call.prepare(context, *exchange, *body);
  exchange->request().id = heading.id;
  const bool background = heading.background;
  auto reply = std::make_shared<Reply>(context, std::move(heading));
  if (background) {
    start_in_lane(context, exchange, call.take_request(),
                  [&context, exchange, reply](serving::Request ready) {
                    start_in_background(context, *exchange, std::move(ready), reply);
                  });
  } else {
    generate(context, exchange, call.take_request(), std::move(reply), field_names());
  }
}

std::string id_in(const http::Request& request) {
  const std::string rest = request.path.substr(kStoredPrefix.size());
  return rest.substr(0, rest.find('/'));
}

ResponseStore::Pointer find(const Context& context, const std::string& id) {
  auto response = context.responses->find(id);
  if (response == nullptr)
    throw NotFound("response_id", "{}", missing_response(context.options, id));
  return response;
}

void retrieve(const Context& context, const ExchangePtr& exchange) {
  const auto response = find(context, id_in(exchange->request()));
  for (const std::string& stream : exchange->request().parameters("stream")) {
    if (stream != "false") throw RequestError("stream", "A stored response cannot be streamed.");
  }
  exchange->respond({.body = response->body});
}

void erase(const Context& context, const ExchangePtr& exchange) {
  const std::string id = id_in(exchange->request());
  if (!context.responses->erase(id)) {
    throw NotFound("response_id", "{}", missing_response(context.options, id));
  }
  exchange->respond({.body = json_object([&](JsonWriter& json) {
                       json.member("id", id);
                       json.member("object", "response");
                       json.member("deleted", true);
                     })});
}

void retrieve_or_erase(const Context& context, const ExchangePtr& exchange) {
  (exchange->request().method == "DELETE" ? erase : retrieve)(context, exchange);
}

void cancel(const Context& context, const ExchangePtr& exchange) {
  const std::string id = id_in(exchange->request());
  if (!find(context, id)->background) {
    throw RequestError("response_id", "Only a response in the background can be cancelled.");
  }
  context.responses->cancel(id);
  exchange->respond({.body = find(context, id)->body});
}

}  // namespace

std::vector<Route> routes() {
  using enum Route::Kind;
  return {
      {"/v1/responses", "POST", json, create,
       "The next turn of a conversation, in OpenAI's Responses API",
       [] { return schema_of(Call().fields()); }},
      {"/v1/responses/{id}", "GET, HEAD, DELETE", quick, retrieve_or_erase,
       "Get or delete a stored response"},
      {"/v1/responses/{id}/cancel", "POST", quick, cancel, "Stop a response in the background"},
  };
}

std::string describe_fields() { return describe(Call().own_fields()); }

}  // namespace quire::server::responses
