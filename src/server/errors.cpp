#include "server/errors.h"

#include "base/log.h"
#include "server/anthropic/messages.h"
#include "server/http/framing.h"
#include "server/json_writer.h"
#include "serving/service.h"

namespace quire::server {
namespace {

// Many clients show only the message, so it names the field too.
Problem blame(int status, std::string_view type, const RequestError& fault) {
  Problem problem{status, type, fault.what()};
  if (fault.field().empty()) return problem;
  problem.param = fault.field();
  if (problem.message.find(fault.field()) == std::string::npos) {
    problem.message += fmt::format(" (parameter={})", fault.field());
  }
  return problem;
}

}  // namespace

Problem Problem::plain(int status, std::string_view message) {
  return {status, http::reason_phrase(status), std::string(message)};
}

Problem Problem::internal(std::string_view message) {
  return {500, "InternalServerError", std::string(message)};
}

std::string Problem::json() const {
  return json_object([&](JsonWriter& json) {
    json.key("error").object([&] {
      json.member("message", message);
      json.member("type", type);
      json.member("param", param);
      json.member("code", status);
    });
  });
}

void refuse(http::Exchange& exchange, const Problem& problem) {
  if (exchange.request().path.starts_with(anthropic::kPath)) {
    exchange.respond({problem.status, anthropic::error_json(problem)});
  } else {
    exchange.respond(problem.response());
  }
}

void answer_or_refuse(http::Exchange& exchange, const std::function<void()>& answer) {
  try {
    answer();
  } catch (const ShapeError& fault) {
    refuse(exchange, blame(400, "Bad Request", fault));
  } catch (const NotFound& fault) {
    refuse(exchange, blame(404, "NotFoundError", fault));
  } catch (const RequestError& fault) {
    refuse(exchange, blame(400, "BadRequestError", fault));
  } catch (const serving::Unavailable& fault) {
    exchange.add_header("Retry-After", "1");
    refuse(exchange, Problem::plain(503, fault.what()));
  } catch (const std::exception& fault) {
    log::error("Could not answer {}: {}", exchange.request().path, fault.what());
    refuse(exchange, Problem::internal(fault.what()));
  }
}

}  // namespace quire::server
