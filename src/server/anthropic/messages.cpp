// POST /v1/messages and /v1/messages/count_tokens

#include "server/anthropic/messages.h"

#include <utility>

#include "server/anthropic/prompt.h"
#include "server/anthropic/reply.h"
#include "server/field_sets.h"
#include "server/openai/call.h"
#include "server/request_id.h"

namespace quire::server::anthropic {
namespace {

constexpr const char* kFormatSchema =
    R"({"type":"object","properties":{"type":{"const":"json_schema"},"schema":{"type":"object"}},)"
    R"("required":["type","schema"]})";

Kind<const Json*> format_kind() { return kind::unread("an object", kFormatSchema); }

serving::Structure structure_of(const JsonNode& format) {
  if (format["type"].text() != "json_schema") format["type"].refuse("json_schema is");
  return {.kind = serving::Structure::Kind::json_schema,
          .source = dump_json(format["schema"].object()),
          .field = format["schema"].path()};
}

struct MessageCall {
  openai::Call common;
  Prompt prompt;
  const Json* format = nullptr;
  const Json* older_format = nullptr;

  // All that can change the prompt, and so the count of its tokens.
  Fields prompt_fields() {
    return Fields{model_field(common.model)} + prompt.fields() +
           Fields{
               group("output_config",
                     {prompt.effort_field(), field("format", format, format_kind(), "")},
                     "`effort` is given to the template. `format` is "
                     "`{\"type\": \"json_schema\", \"schema\": ...}`, which the text then meets."),
               field("output_format", older_format, format_kind(),
                     "The older place of `output_config.format`.")};
  }

  Fields generation_fields() {
    const Fields shared = common.fields();
    Fields stops = only(shared, {"stop"});
    stops.front().name = "stop_sequences";
    return Fields{required(field("max_tokens", common.request.max_tokens, kind::integer(1),
                                 "Thinking counts. With the prompt, it must fit the context."))} +
           std::move(stops) +
           only(shared,
                {"temperature", "top_p", "top_k", "seed", "stream", "priority", "cache_salt"});
  }

  Fields fields() { return prompt_fields() + generation_fields(); }
};

void create_message(const Context& context, const ExchangePtr& exchange) {
  MessageCall call;
  serving::Request& request = call.common.request;
  const auto body = read_body(std::move(exchange->request().body), call.fields());
  call.common.finish(context, exchange->request());
  if (call.format != nullptr) {
    request.structure = structure_of({call.format, "output_config.format"});
  } else if (call.older_format != nullptr) {
    request.structure = structure_of({call.older_format, "output_format"});
  }
  call.prompt.finish().prepare(context, *exchange, request);

  const std::string id = "msg_" + call.common.request_id.value_or(random_id());
  exchange->request().id = id;
  auto reply = std::make_shared<Reply>(context, id, request);
  generate(context, exchange, std::move(request), std::move(reply),
           {{"prompts", "messages"}, {"stop_strings", "stop_sequences"}});
}

void count_tokens(const Context& context, const ExchangePtr& exchange) {
  MessageCall call;
  const auto body = read_body(std::move(exchange->request().body), call.prompt_fields());
  context.check_model(call.common.model);
  const int count = call.prompt.finish().count_tokens(context, *exchange);
  exchange->respond(
      {.body = json_object([&](JsonWriter& json) { json.member("input_tokens", count); })});
}

}  // namespace

std::vector<Route> routes() {
  return {
      {kPath, "POST", Route::Kind::json, create_message,
       "The next turn of a conversation, in Anthropic's Messages API",
       [] { return schema_of(MessageCall().fields()); }},
      {"/v1/messages/count_tokens", "POST", Route::Kind::json, count_tokens,
       "The size of a conversation's prompt",
       [] { return schema_of(MessageCall().prompt_fields()); }},
  };
}

std::string describe_prompt() { return describe(MessageCall().prompt_fields()); }

std::string describe_generation() { return describe(MessageCall().generation_fields()); }

}  // namespace quire::server::anthropic
