#include "server/generate.h"

#include <optional>
#include <utility>
#include <vector>

#include "server/tracing.h"
#include "server/workers.h"

namespace quire::server {
namespace {

using serving::Output;
using Reason = serving::Ending::Reason;

serving::Service::Sink stream_sink(ExchangePtr exchange, std::shared_ptr<Answer> answer) {
  return [exchange = std::move(exchange), answer = std::move(answer)](const Output& output) {
    if (const std::optional<Problem> problem = find_problem(output.ending)) {
      exchange->write(answer->failure_events(*problem), true);
    } else {
      exchange->write(answer->events(output), output.last);
    }
  };
}

// A whole reply can run to many megabytes, so a worker writes it.
serving::Service::Sink whole_sink(const Context& context, const ExchangePtr& exchange,
                                  std::shared_ptr<Answer> answer) {
  auto collect = serving::collect(
      [&context, exchange, answer = std::move(answer)](std::vector<Output> outputs) {
        if (exchange->closed() || exchange->answered()) return;
        context.lanes.replies.run([exchange, answer, outputs = std::move(outputs)] {
          answer_or_refuse(*exchange, [&] { exchange->respond(answer->whole(outputs)); });
        });
      });
  return [exchange, collect = std::move(collect)](Output output) {
    if (const std::optional<Problem> problem = find_problem(output.ending))
      refuse(*exchange, *problem);
    collect(std::move(output));
  };
}

void start(const Context& context, const ExchangePtr& exchange, serving::Request request,
           const std::shared_ptr<Answer>& answer, const FieldNames& names) {
  if (exchange->closed()) return;  // The client left while its request was prepared.
  const bool streams = request.streams;
  auto sink = streams ? stream_sink(exchange, answer) : whole_sink(context, exchange, answer);
  sink = traced(context, exchange->request(), request, std::move(sink));
  try {
    exchange->keep(std::make_shared<serving::Generation>(
        context.service.generate(std::move(request), std::move(sink))));
  } catch (const RequestError& fault) {
    const auto name = names.find(fault.field());
    throw RequestError(name == names.end() ? fault.field() : name->second, "{}", fault.what());
  }
  if (streams) start_events(*exchange);
}

}  // namespace

std::optional<Problem> find_problem(const std::optional<serving::Ending>& ending) {
  if (!ending) return std::nullopt;
  if (ending->reason == Reason::stuck) return Problem{400, "BadRequestError", ending->fault};
  if (ending->reason != Reason::failed) return std::nullopt;
  return Problem::internal(ending->fault);
}

void start_events(http::Exchange& exchange) {
  exchange.add_header("Cache-Control", "no-cache");
  exchange.add_header("X-Accel-Buffering", "no");  // Or nginx holds the events back.
  exchange.start_stream("text/event-stream; charset=utf-8");
}

void start_in_lane(const Context& context, const ExchangePtr& exchange, serving::Request request,
                   std::function<void(serving::Request)> start) {
  const std::optional<size_t> grammar = context.service.pending_grammar(request);
  if (!grammar) return start(std::move(request));
  // The body's share of memory stands for the request, and so bounds this queue too.
  context.lanes.grammars.run(
      [exchange, request = std::move(request), start = std::move(start),
       share = std::shared_ptr(std::move(exchange->request().share))]() mutable {
        answer_or_refuse(*exchange, [&] { start(std::move(request)); });
      },
      grammar);
}

void generate(const Context& context, const ExchangePtr& exchange, serving::Request request,
              std::shared_ptr<Answer> answer, FieldNames names) {
  request.arrival = exchange->request().arrival;
  request.replica = context.find_replica(exchange->request());
  start_in_lane(
      context, exchange, std::move(request),
      [&context, exchange, answer = std::move(answer), names = std::move(names)](
          serving::Request ready) { start(context, exchange, std::move(ready), answer, names); });
}

}  // namespace quire::server
