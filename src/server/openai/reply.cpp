#include "server/openai/reply.h"

#include <algorithm>
#include <ctime>
#include <utility>
#include <variant>

#include "base/overloaded.h"
#include "server/errors.h"
#include "server/request_id.h"
#include "server/workers.h"
#include "serving/text_codec.h"

namespace quire::server::openai {
namespace {

using serving::Output;
using Reason = serving::Ending::Reason;

constexpr std::string_view kDone = "data: [DONE]\n\n";

bool failed(const Output& output) {
  return output.ending && output.ending->reason == Reason::failed;
}

Problem engine_failure(const Context& context) {
  return Problem::internal("The engine has failed: " + context.service.failure().value_or(""));
}

std::string_view finish_reason(Reason reason) {
  if (reason == Reason::stop) return "stop";
  return reason == Reason::length ? "length" : "abort";
}

void write_counts(JsonWriter& json, int64_t prompt_tokens, int64_t output_tokens) {
  json.member("prompt_tokens", prompt_tokens);
  json.member("total_tokens", prompt_tokens + output_tokens);
  json.member("completion_tokens", output_tokens);
}

serving::Service::Sink stream_sink(const Context& context, ExchangePtr exchange,
                                   std::shared_ptr<Reply> reply) {
  return [&context, exchange = std::move(exchange),
          reply = std::move(reply)](const Output& output) {
    if (failed(output)) {
      exchange->write(fmt::format("data: {}\n\n{}", engine_failure(context).json(), kDone), true);
    } else {
      exchange->write(reply->events(output), output.last);
    }
  };
}

// A whole reply can run to many megabytes, so a worker writes it.
serving::Service::Sink whole_sink(const Context& context, ExchangePtr exchange,
                                  std::shared_ptr<Reply> reply) {
  return serving::collect([&context, exchange = std::move(exchange),
                           reply = std::move(reply)](std::vector<Output> outputs) {
    if (exchange->closed()) return;
    context.lanes.replies.run([exchange, reply, outputs = std::move(outputs)] {
      answer_or_refuse(*exchange, [&] { exchange->respond(reply->whole(outputs)); });
    });
  });
}

}  // namespace

Reply::Reply(const Context& context, const Call& call, const Names& names)
    : context_(context),
      call_(call),
      logprobs_(context.service.codec().tokenizer(),
                call.label_tokens_by_id.value_or(context.options.label_tokens_by_id)),
      id_(std::string(names.id_prefix) + call.request_id.value_or(random_id())),
      created_(std::time(nullptr)),
      whole_object_(names.whole_object),
      chunk_start_("data: {") {
  JsonWriter json(chunk_start_);
  write_envelope(json, names.chunk_object);
}

http::Response Reply::whole(std::span<const Output> outputs) {
  if (std::ranges::any_of(outputs, failed)) return engine_failure(context_).response();
  tallies_.resize(outputs.size());
  for (const Output& output : outputs) count(output);
  std::string body = json_object([&](JsonWriter& json) {
    write_envelope(json, whole_object_);
    json.key("choices").array([&] {
      for (const Output& output : outputs) json.object([&] { write_whole_choice(json, output); });
    });
    json.member("service_tier", nullptr);
    json.member("system_fingerprint", nullptr);
    write_total_usage(json);
    write_whole_extras(json, outputs.front());
    json.member("kv_transfer_params", nullptr);
  });
  return {.body = std::move(body)};
}

std::string_view Reply::events(const Output& output) {
  events_.clear();
  tallies_.resize(call_.request.prompts.size() * call_.request.choices);
  const bool opens = !std::exchange(tallies_[output.choice].opened, true);
  count(output);
  write_chunks(output, opens);
  if (output.last) close_stream();
  return events_;
}

void Reply::write_ending(JsonWriter& json, const Output& output) const {
  if (!output.ending) {
    json.member("finish_reason", nullptr);
    json.member("stop_reason", nullptr);
    return;
  }
  json.member("finish_reason", finish_reason(output.ending->reason));
  json.key("stop_reason");
  std::visit(Overloaded{[&](std::monostate) { json.value(nullptr); },
                        [&](const auto& stop) { json.value(stop); }},
             output.ending->stop);
}

void Reply::write_token_ids(JsonWriter& json, const Output& output) const {
  if (!call_.return_token_ids) return json.member("token_ids", nullptr);
  json.key("token_ids").array([&] {
    for (const serving::ScoredToken& scored : output.tokens) json.value(scored.token);
  });
}

void Reply::write_prompt_ids(JsonWriter& json, int choice) const {
  if (!call_.return_token_ids) return json.member("prompt_token_ids", nullptr);
  json.member("prompt_token_ids", call_.request.prompts[prompt_index(choice)]);
}

void Reply::write_prompt_logprobs(JsonWriter& json, const Output& output) const {
  if (!call_.request.prompt_logprobs) return json.member("prompt_logprobs", nullptr);
  logprobs_.write_prompt(json.key("prompt_logprobs"), output.prompt_scores,
                         *call_.request.prompt_logprobs);
}

void Reply::count(const Output& output) {
  Tally& tally = tallies_[output.choice];
  tally.output_tokens += static_cast<int>(output.tokens.size());
  tally.cached_tokens = std::max(tally.cached_tokens, output.cached_tokens);
}

void Reply::write_envelope(JsonWriter& json, std::string_view object) const {
  json.member("id", id_);
  json.member("object", object);
  json.member("created", created_);
  json.member("model", context_.model_name());
}

// A prompt counts once, however many choices it has.
void Reply::write_total_usage(JsonWriter& json) const {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t output_tokens = 0;
  for (size_t i = 0; i < call_.request.prompts.size(); ++i) {
    prompt_tokens += std::ssize(call_.request.prompts[i]);
    cached_tokens += tallies_[i * call_.request.choices].cached_tokens;
  }
  for (const Tally& tally : tallies_) output_tokens += tally.output_tokens;
  json.key("usage").object([&] {
    write_counts(json, prompt_tokens, output_tokens);
    json.key("prompt_tokens_details");
    if (!context_.options.prompt_tokens_details) return json.value(nullptr);
    json.object([&] { json.member("cached_tokens", cached_tokens); });
  });
}

JsonWriter Reply::open_chunk() {
  events_ += chunk_start_;
  return JsonWriter(events_);
}

void Reply::close_chunk(JsonWriter& json, int choice) {
  const StreamOptions options = call_.stream_options.value_or(StreamOptions());
  if (options.include_usage && options.continuous_usage) {
    json.key("usage").object([&] {
      write_counts(json, std::ssize(call_.request.prompts[prompt_index(choice)]),
                   tallies_[choice].output_tokens);
    });
  }
  events_ += "}\n\n";
}

void Reply::close_stream() {
  if (call_.stream_options && call_.stream_options->include_usage) {
    JsonWriter json = open_chunk();
    json.key("choices").array([] {});
    write_total_usage(json);
    events_ += "}\n\n";
  }
  events_ += kDone;
}

void generate(const Context& context, const ExchangePtr& exchange, Call call,
              std::shared_ptr<Reply> reply, FieldNames names) {
  if (exchange->closed()) return;  // The client left while its prompt was tokenized.
  auto sink = (call.stream ? stream_sink : whole_sink)(context, exchange, std::move(reply));
  try {
    exchange->keep(std::make_shared<serving::Generation>(
        context.service.generate(std::move(call.request), std::move(sink))));
  } catch (const RequestError& fault) {
    names.insert({{"choices", "n"},
                  {"biases", "logit_bias"},
                  {"stop_strings", "stop"},
                  {"stop_tokens", "stop_token_ids"}});
    const auto name = names.find(fault.field());
    throw RequestError(name == names.end() ? fault.field() : name->second, "{}", fault.what());
  }
  if (!call.stream) return;
  exchange->add_header("Cache-Control", "no-cache");
  exchange->add_header("X-Accel-Buffering", "no");  // Or nginx holds the events back.
  exchange->start_stream("text/event-stream; charset=utf-8");
}

}  // namespace quire::server::openai
