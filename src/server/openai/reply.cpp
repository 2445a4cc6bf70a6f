#include "server/openai/reply.h"

#include <algorithm>
#include <ctime>
#include <utility>
#include <variant>

#include "base/overloaded.h"
#include "server/errors.h"
#include "server/openai/transfer_fields.h"
#include "server/request_id.h"
#include "server/workers.h"
#include "serving/parsing.h"
#include "serving/text_codec.h"

namespace quire::server::openai {
namespace {

using serving::Output;
using Reason = serving::Ending::Reason;

constexpr std::string_view kDone = "data: [DONE]\n\n";

void write_counts(JsonWriter& json, int64_t prompt_tokens, int64_t output_tokens) {
  json.member("prompt_tokens", prompt_tokens);
  json.member("total_tokens", prompt_tokens + output_tokens);
  json.member("completion_tokens", output_tokens);
}

}  // namespace

Reply::Reply(const Context& context, const Call& call, const Names& names)
    : context_(context),
      model_(context.model_name(call.request.adapter.get())),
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
    write_transfer(json, outputs.front().lease, context_.service.model());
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

std::string Reply::failure_events(const Problem& problem) {
  return fmt::format("data: {}\n\n{}", problem.json(), kDone);
}

std::string_view Reply::finish_reason(Reason reason) const {
  if (reason == Reason::stop) return "stop";
  if (reason == Reason::tool_calls) return "tool_calls";
  return reason == Reason::length ? "length" : "abort";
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
  tally.reasoning_tokens += output.reasoning_tokens;
  tally.cached_tokens = std::max(tally.cached_tokens, output.cached_tokens);
}

void Reply::write_envelope(JsonWriter& json, std::string_view object) const {
  json.member("id", id_);
  json.member("object", object);
  json.member("created", created_);
  json.member("model", model_);
}

// A prompt counts once, however many choices it has.
void Reply::write_total_usage(JsonWriter& json) const {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t output_tokens = 0;
  int64_t reasoning_tokens = 0;
  for (size_t i = 0; i < call_.request.prompts.size(); ++i) {
    prompt_tokens += std::ssize(call_.request.prompts[i]);
    cached_tokens += tallies_[i * call_.request.choices].cached_tokens;
  }
  for (const Tally& tally : tallies_) {
    output_tokens += tally.output_tokens;
    reasoning_tokens += tally.reasoning_tokens;
  }
  json.key("usage").object([&] {
    write_counts(json, prompt_tokens, output_tokens);
    if (call_.request.parsing && call_.request.parsing->finds_reasoning()) {
      json.key("completion_tokens_details").object([&] {
        json.member("reasoning_tokens", reasoning_tokens);
      });
    }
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
  names.insert({{"choices", "n"},
                {"biases", "logit_bias"},
                {"stop_strings", "stop"},
                {"stop_tokens", "stop_token_ids"},
                {"allowed_tokens", "allowed_token_ids"},
                {"leased", "kv_transfer_params"},
                {"beam_search", "use_beam_search"}});
  exchange->request().id = reply->id();
  server::generate(context, exchange, std::move(call.request), std::move(reply), std::move(names));
}

}  // namespace quire::server::openai
