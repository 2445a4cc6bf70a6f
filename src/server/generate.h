#pragma once

// The part of answering a request for text that no protocol does differently.

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "server/errors.h"
#include "server/routes.h"
#include "serving/output.h"

namespace quire::server {

// Puts a request's outputs into a protocol's words. It never sees a choice that failed or is stuck.
class Answer {
 public:
  virtual ~Answer() = default;

  // One output for each choice.
  virtual http::Response whole(std::span<const serving::Output> outputs) = 0;

  // The events of a stream for one output. They last until the next call.
  virtual std::string_view events(const serving::Output& output) = 0;

  // The events that end a stream which cannot go on.
  virtual std::string failure_events(const Problem& problem) = 0;
};

// What a route calls the members of serving::Request, for errors.
using FieldNames = std::map<std::string, std::string>;

// Nothing unless the output is stuck, or has failed.
std::optional<Problem> find_problem(const std::optional<serving::Ending>& ending);

// Answers with a stream of server-sent events.
void start_events(http::Exchange& exchange);

// Calls `start` with the request: at once, or on a thread for grammars if it has one to compile.
void start_in_lane(const Context& context, const ExchangePtr& exchange, serving::Request request,
                   std::function<void(serving::Request)> start);

// Generates, and answers the exchange, with a stream if `request.streams`. A refusal comes before
// any stream starts.
void generate(const Context& context, const ExchangePtr& exchange, serving::Request request,
              std::shared_ptr<Answer> answer, FieldNames names);

}  // namespace quire::server
