#include "server/pooling/call.h"

#include <ctime>
#include <utility>
#include <vector>

#include "server/errors.h"
#include "server/openai/call.h"
#include "server/pooling/pooling.h"
#include "server/request_id.h"
#include "server/tracing.h"
#include "server/workers.h"

namespace quire::server::pooling {
namespace {

using serving::Output;
using Reply = std::function<std::string(const Result&)>;

void check_outputs(const Context& context, std::span<const Output> outputs) {
  using enum serving::Ending::Reason;
  for (const Output& output : outputs) {
    if (output.ending->reason == failed)
      throw Error("The engine has failed: {}", context.service.failure().value_or(""));
    if (output.ending->reason == aborted) throw serving::Unavailable("The model went to sleep.");
    serving::check_finite(output.vectors, context.service.model().dtype);
  }
}

// A reply can run to many megabytes, so a worker writes it.
serving::Service::Sink reply_sink(const Context& context, const ExchangePtr& exchange,
                                  Result result, Reply reply) {
  return serving::collect([&context, exchange, result = std::move(result),
                           reply = std::move(reply)](std::vector<Output> outputs) {
    if (exchange->closed() || exchange->answered()) return;
    context.lanes.replies.run(
        [&context, exchange, result = result, reply, outputs = std::move(outputs)]() mutable {
          answer_or_refuse(*exchange, [&] {
            check_outputs(context, outputs);
            result.outputs = outputs;
            exchange->respond({.body = reply(result)});
          });
        });
  });
}

}  // namespace

std::string Result::list(size_t count,
                         const std::function<void(JsonWriter&, size_t)>& write_entry) const {
  return json_object([&](JsonWriter& json) {
    json.member("id", id);
    json.member("object", "list");
    json.member("created", std::time(nullptr));
    json.member("model", model);
    json.key("data").array([&] {
      for (size_t i = 0; i < count; ++i) {
        json.object([&] {
          json.member("index", i);
          write_entry(json, i);
        });
      }
    });
    json.key("usage").object([&] {
      json.member("prompt_tokens", prompt_tokens);
      json.member("total_tokens", prompt_tokens);
      json.member("completion_tokens", 0);
      json.member("prompt_tokens_details", nullptr);
    });
  });
}

Fields Call::fields() {
  const auto kept_side = kind::as(kind::one_of({"left", "right"}), [](const std::string& side) {
    return side == "left" ? text::Keep::end : text::Keep::start;
  });
  constexpr std::string_view kOldName = "An older name of `use_activation`.";
  return {
      model_field(model),
      field("truncate_prompt_tokens", encoding.most_tokens, openai::truncation_length(),
            "Cut each input to this many tokens, keeping the special ones that a text gets. -1 "
            "cuts to the context. Without it, a longer input is refused."),
      field("truncation_side", encoding.keep, kept_side,
            "The side that is cut. By default the tokenizer's, which is mostly the right."),
      field("normalize", request.activates, kind::boolean(), kOldName),
      field("softmax", request.activates, kind::boolean(), kOldName),
      field("activation", request.activates, kind::boolean(), kOldName),
      field("use_activation", request.activates, kind::boolean(),
            "Scale an embedding to length 1, or apply a classifier's activation. The model's "
            "default."),
      field("priority", request.priority, kind::integer64(),
            "Lower runs first, under `--scheduling-policy priority`."),
      field("cache_salt", request.cache_salt, kind::text(openai::kMaxSaltBytes),
            "Requests share cached prefixes only if their salts are equal."),
      field("request_id", request_id, kind::text(kMaxRequestIdBytes),
            "Ends the reply's `id`, unless there is an `X-Request-Id` header."),
  };
}

void Call::run(const Context& context, const ExchangePtr& exchange, Steps steps) {
  http::Request& http_request = exchange->request();
  if (const auto id = http_request.header("X-Request-Id")) request_id = *id;
  http_request.id = std::string(steps.id_prefix) + request_id.value_or(random_id());
  request.arrival = http_request.arrival;
  request.replica = context.find_replica(http_request);
  encoding.abandoned = [exchange] { return exchange->closed(); };
  try {
    Result result{.id = http_request.id,
                  .model = context.model_name(request.adapter.get()),
                  .width = serving::vector_width(context.service.pooling(), request)};
    request.prompts = steps.encode();
    if (exchange->closed()) return;
    for (const auto& prompt : request.prompts) result.prompt_tokens += std::ssize(prompt.tokens);
    auto sink = traced(context, http_request, request,
                       reply_sink(context, exchange, std::move(result), std::move(steps.reply)));
    exchange->keep(std::make_shared<serving::Generation>(
        context.service.pool(std::move(request), std::move(sink))));
  } catch (const RequestError& fault) {
    if (fault.field() == "prompts") throw RequestError(steps.input_name, "{}", fault.what());
    if (fault.field() == "queries") throw RequestError(steps.query_name, "{}", fault.what());
    if (fault.field() != "most_tokens") throw;
    throw RequestError("truncate_prompt_tokens", "{}", fault.what());
  }
}

std::string describe_common() { return describe(Call().fields()); }

}  // namespace quire::server::pooling
