#include "server/tracing.h"

#include <chrono>
#include <memory>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "server/operations.h"
#include "server/otlp/exporter.h"
#include "server/request_log.h"

namespace quire::server {
namespace {

using serving::Clock;
using serving::Output;
using Sink = serving::Service::Sink;

// Makes a span of each choice as it ends.
class SpanRecorder {
 public:
  SpanRecorder(const Context& context, otlp::Parent parent, const std::string& id,
               const serving::Request& request)
      : context_(context),
        parent_(std::move(parent)),
        arrival_(request.arrival),
        choices_(request.choices),
        output_tokens_(request.prompts.size() * request.choices),
        common_{{"gen_ai.request.id", id},
                {"gen_ai.response.model", context.model_name(request.adapter.get())},
                {"gen_ai.request.n", int64_t{request.choices}}} {
    for (const auto& prompt : request.prompts) prompt_tokens_.push_back(std::ssize(prompt));
    if (const auto most = request.max_tokens ? request.max_tokens : request.default_max_tokens) {
      common_.push_back({"gen_ai.request.max_tokens", int64_t{*most}});
    }
    add_setting("gen_ai.request.temperature", request.temperature);
    add_setting("gen_ai.request.top_p", request.top_p);
  }

  void take(const Output& output) {
    output_tokens_[output.choice] += std::ssize(output.tokens);
    if (output.ending) context_.operations->traces->add(span_of(output));
  }

 private:
  // By way of its shortest text, so that 0.7f reads 0.7 and not 0.699999988.
  void add_setting(const char* key, std::optional<float> value) {
    if (value) common_.push_back({key, to_number<double>(fmt::format("{}", *value)).value_or(0)});
  }

  otlp::Span span_of(const Output& output) const {
    const Clock::duration age = Clock::now() - arrival_;
    const auto now = std::chrono::system_clock::now();
    otlp::Span span{"llm_request", parent_, now - age, now, common_};
    const auto add = [&](const char* key, auto value) { span.attributes.push_back({key, value}); };
    add("gen_ai.usage.prompt_tokens", prompt_tokens_[output.choice / choices_]);
    add("gen_ai.usage.completion_tokens", output_tokens_[output.choice]);
    add("gen_ai.latency.e2e", std::chrono::duration<double>(age).count());
    if (const std::optional<serving::Timings>& timings = output.timings) {
      add("gen_ai.latency.time_in_queue", timings->queued);
      add("gen_ai.latency.time_to_first_token", timings->total - timings->decode);
      add("gen_ai.latency.time_in_model_prefill", timings->prefill);
      add("gen_ai.latency.time_in_model_decode", timings->decode);
      add("gen_ai.latency.time_in_model_inference", timings->prefill + timings->decode);
    }
    using enum serving::Ending::Reason;
    if (output.ending->reason == stuck) span.error = output.ending->fault;
    if (output.ending->reason == failed) span.error = "The engine has failed.";
    return span;
  }

  const Context& context_;
  otlp::Parent parent_;
  Clock::time_point arrival_;
  int choices_;  // For each prompt.
  std::vector<int64_t> prompt_tokens_;
  std::vector<int64_t> output_tokens_;
  otlp::Attributes common_;
};

Sink with_spans(const Context& context, const http::Request& http_request,
                const serving::Request& request, Sink sink) {
  auto parent = otlp::Parent::from_headers(http_request.header("traceparent").value_or(""),
                                           http_request.header("tracestate").value_or(""));
  if (!context.operations->traces->samples(parent)) return sink;
  auto recorder =
      std::make_shared<SpanRecorder>(context, std::move(parent), http_request.id, request);
  return [recorder = std::move(recorder), sink = std::move(sink)](Output output) {
    recorder->take(output);
    sink(std::move(output));
  };
}

Sink recorded(const Context& context, const http::Request& http_request,
              const serving::Request& request, Sink sink) {
  if (context.options.request_log) log_request(context, http_request.id, request);
  if (context.operations->traces == nullptr) return sink;
  return with_spans(context, http_request, request, std::move(sink));
}

}  // namespace

Sink traced(const Context& context, const http::Request& http_request,
            const serving::Request& request, Sink sink) {
  Operations* operations = context.operations;
  const size_t choices = request.prompts.size() * request.choices;
  // The service is about to refuse a request with so many.
  if (operations == nullptr || choices > serving::kMaxChoices) return sink;
  sink = recorded(context, http_request, request, std::move(sink));
  if (!request.streams) return sink;
  return operations->open_requests.interruptible(http_request, choices, std::move(sink));
}

Sink traced(const Context& context, const http::Request& http_request,
            const serving::PoolingRequest& request, Sink sink) {
  const Operations* operations = context.operations;
  if (operations == nullptr || (!context.options.request_log && operations->traces == nullptr))
    return sink;
  serving::Request plain{.arrival = request.arrival};
  for (const auto& prompt : request.prompts) plain.prompts.push_back(prompt.tokens);
  return recorded(context, http_request, plain, std::move(sink));
}

}  // namespace quire::server
