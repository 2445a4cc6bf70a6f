// The routes with which a trainer or a benchmark takes turns with the server on one device.

#include <chrono>
#include <functional>
#include <utility>

#include "base/log.h"
#include "base/strings.h"
#include "server/errors.h"
#include "server/json_writer.h"
#include "server/metrics.h"
#include "server/operations.h"

namespace quire::server {
namespace {

const std::set<std::string> kParts{"weights", "kv_cache"};
constexpr const char* kForce = "reset_running_requests";

std::string parameter(const http::Request& request, std::string_view name,
                      const std::string& fallback) {
  const std::vector<std::string> values = request.parameters(name);
  return values.empty() ? fallback : values.back();
}

http::Response verdict(std::string_view name, bool value) {
  return {.body = json_object([&](JsonWriter& json) { json.member(name, value); })};
}

void answer_in_turn(const Context& context, const ExchangePtr& exchange,
                    std::function<http::Response()> action) {
  context.operations->control.run([exchange, action = std::move(action)] {
    answer_or_refuse(*exchange, [&] { exchange->respond(action()); });
  });
}

void fall_asleep(const Context& context, Metrics::SleepState state) {
  if (context.service.asleep()) return;
  context.service.sleep();
  context.operations->sleeping_parts = kParts;
  context.operations->metrics.record(state);
  log::info("The model is asleep");
}

// One part is of no use without the other, so both come back with the last to be named.
void wake_parts(const Context& context, const std::vector<std::string>& parts) {
  std::set<std::string>& sleeping = context.operations->sleeping_parts;
  for (const std::string& part : parts) sleeping.erase(part);
  if (!sleeping.empty() || !context.service.asleep()) return;
  const auto start = serving::Clock::now();
  context.service.wake();
  context.operations->metrics.record(Metrics::SleepState::awake);
  log::info("The model woke in {:.2f} s",
            std::chrono::duration<double>(serving::Clock::now() - start).count());
}

void sleep(const Context& context, const ExchangePtr& exchange) {
  if (!context.options.may_sleep) throw RequestError("", "Sleeping needs --enable-sleep-mode.");
  const std::string level = parameter(exchange->request(), "level", "1");
  if (level != "1" && level != "2") throw RequestError("level", "level must be 1 or 2.");
  if (parameter(exchange->request(), "mode", "abort") != "abort") {
    throw RequestError("mode", "The only mode that is supported is abort.");
  }
  answer_in_turn(context, exchange, [&context, level] {
    using enum Metrics::SleepState;
    fall_asleep(context, level == "1" ? weights_offloaded : discard_all);
    return http::Response{.content_type = ""};
  });
}

void wake_up(const Context& context, const ExchangePtr& exchange) {
  std::vector<std::string> parts = exchange->request().parameters("tags");
  if (parts.empty()) parts.assign(kParts.begin(), kParts.end());
  for (const std::string& part : parts) {
    if (!kParts.contains(part)) throw RequestError("tags", "tags must be weights or kv_cache.");
  }
  answer_in_turn(context, exchange, [&context, parts] {
    wake_parts(context, parts);
    return http::Response{.content_type = ""};
  });
}

void report_sleep(const Context& context, const ExchangePtr& exchange) {
  answer_in_turn(context, exchange,
                 [&context] { return verdict("is_sleeping", context.service.asleep()); });
}

void reset_prefix_cache(const Context& context, const ExchangePtr& exchange) {
  const std::string force = lower_case(parameter(exchange->request(), kForce, "false"));
  answer_in_turn(context, exchange, [&context, force] {
    const bool success = context.service.reset_prefix_cache();
    if (!success && force != "false" && force != "0") {
      throw RequestError(kForce, "Requests are running, and {} is not supported.", kForce);
    }
    return verdict("success", success);
  });
}

}  // namespace

std::vector<Route> control_routes() {
  using enum Route::Kind;
  return {
      {"/sleep", "POST", quick, sleep, "Abort all requests, and free the model's memory"},
      {"/wake_up", "POST", quick, wake_up, "Load the model again"},
      {"/is_sleeping", "GET", quick, report_sleep, "Whether the model is asleep"},
      {"/reset_prefix_cache", "POST", quick, reset_prefix_cache, "Forget all cached prefixes"},
  };
}

}  // namespace quire::server
