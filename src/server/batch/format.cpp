#include "server/batch/format.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/utf8.h"
#include "server/request_id.h"

namespace quire::server::batch {
namespace {

Json parse_line(const Line& line) {
  if (line.too_long) throw RequestError("", "It is longer than {} MiB.", kMaxLineBytes >> 20);
  if (!utf8::is_valid(line.text)) throw RequestError("", "It is not valid UTF-8.");
  // The parser would take a NUL for the end, and drop what follows.
  if (line.text.find('\0') != std::string::npos) throw RequestError("", "It holds a NUL byte.");
  Json document;
  try {
    document = parse_json(line.text);
  } catch (const Error& fault) {
    throw RequestError("", "It is not valid JSON: {}", fault.what());
  }
  if (!document.is_object()) throw RequestError("", "Each line must be one JSON object.");
  return document;
}

const Json& member(const Json& object, const char* name) {
  static const Json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

// Most files put custom_id first, where a fault later in the line leaves it legible.
std::string leading_id(std::string_view text) {
  constexpr size_t kMaxBytes = 1024;
  const std::string_view start = text.substr(0, kMaxBytes);
  try {
    const Json first = parse_json(fmt::format("{}}}", start.substr(0, start.find(','))));
    return dump_json(member(first, "custom_id"));
  } catch (const Error&) {
    return "null";
  }
}

const std::string& text_member(const Json& document, const char* name) {
  const Json& value = member(document, name);
  if (value.is_null()) throw RequestError(name, "{} is missing.", name);
  if (!value.is_string()) throw RequestError(name, "{} must be a string.", name);
  return value.get_ref<const std::string&>();
}

const Route& find_route(std::span<const Route> routes, const std::string& url) {
  std::string known;
  for (const Route& route : routes) {
    if (!route.has_body()) continue;
    if (route.path == url) return route;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", route.path);
  }
  throw RequestError("url", "The url {:.200} is not supported. There are {}.", url, known);
}

void check_body(const Json& body) {
  if (!body.is_object()) throw RequestError("body", "body must be a JSON object.");
  for (const char* name : {"stream", "background"}) {
    if (const Json& value = member(body, name); !value.is_null() && value != false)
      throw RequestError(name, "{} must be false in a batch.", name);
  }
}

int estimate_choices(const Json& body) {
  const Json& each = member(body, "n");
  size_t prompts = 1;
  for (const char* name : {"prompt", "input", "documents", "text_2", "data_2", "items"}) {
    const Json& list = member(body, name);
    if (list.is_array() && !list.empty() && (list.front().is_string() || list.front().is_array()))
      prompts = list.size();
  }
  const double choices = (each.is_number() ? each.get<double>() : 1) * static_cast<double>(prompts);
  return static_cast<int>(std::clamp<double>(choices, 1, serving::kMaxChoices));
}

void fill(Order& order, const Json& document, std::span<const Route> routes) {
  order.custom_id = dump_json(member(document, "custom_id"));
  text_member(document, "custom_id");
  if (!http::equal_ignoring_case(text_member(document, "method"), "POST"))
    throw RequestError("method", "method must be POST.");
  const Route& route = find_route(routes, text_member(document, "url"));
  const Json& body = member(document, "body");
  check_body(body);
  order.route = &route;
  order.body = dump_json(body);
  order.choices = estimate_choices(body);
}

}  // namespace

Order read_order(const Line& line, std::span<const Route> routes) {
  Order order;
  try {
    fill(order, parse_line(line), routes);
  } catch (const RequestError& fault) {
    if (order.custom_id.empty()) order.custom_id = leading_id(line.text);
    order.problem = {400, "BadRequestError", fmt::format("Line {}: {}", line.number, fault.what())};
    if (!fault.field().empty()) order.problem->param = fault.field();
  }
  return order;
}

std::string result_line(std::string_view custom_id, int status, std::string_view answer) {
  const bool good = status == 200;
  return fmt::format(R"({{"id":"vllm-{}","custom_id":{},"response":{{"status_code":{},)"
                     R"("request_id":"vllm-batch-{}","body":{}}},"error":{}}})"
                     "\n",
                     random_id(), custom_id, status, random_id(), good ? answer : "null",
                     good ? "null" : answer);
}

}  // namespace quire::server::batch
