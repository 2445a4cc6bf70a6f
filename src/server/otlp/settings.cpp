#include "server/otlp/settings.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "base/environment.h"
#include "base/error.h"
#include "base/strings.h"
#include "hub/http.h"
#include "server/http/exchange.h"

namespace quire::server::otlp {
namespace {

constexpr std::string_view kGrpcMethod =
    "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

// The variable for traces wins over the one for all signals.
std::string exporter_variable(const std::string& suffix) {
  const std::string specific = "OTEL_EXPORTER_OTLP_TRACES_" + suffix;
  return environment(specific.c_str()) ? specific : "OTEL_EXPORTER_OTLP_" + suffix;
}

std::optional<std::string> exporter_setting(const std::string& suffix) {
  return environment(exporter_variable(suffix).c_str());
}

// Reads "a=1,b=x%20y". Values may be secret, so no message repeats them.
std::map<std::string, std::string> read_pairs(const std::string& variable) {
  const std::string text = environment(variable.c_str()).value_or("");
  std::map<std::string, std::string> pairs;
  for (const auto part : std::views::split(text, ',')) {
    const std::string pair = http::unescape(trim({part.begin(), part.end()}));
    if (pair.empty()) continue;
    const size_t equals = pair.find('=');
    if (equals == 0 || equals == std::string::npos || has_control(pair)) {
      throw Error("{} must be a list such as key1=value1,key2=value2", variable);
    }
    pairs[std::string(trim(pair.substr(0, equals)))] = trim(pair.substr(equals + 1));
  }
  return pairs;
}

double read_number(const char* variable, double fallback, double most) {
  const auto text = environment(variable);
  const std::optional<double> number = text ? to_number<double>(*text) : fallback;
  if (number && *number >= 0 && *number <= most) return *number;
  throw Error("{} must be a number from 0 to {}", variable, most);
}

std::string url_of(const std::string& endpoint, bool grpc) {
  const size_t mark = endpoint.find("://");
  std::string scheme = mark == std::string::npos ? "" : endpoint.substr(0, mark);
  const std::string rest = endpoint.substr(mark == std::string::npos ? 0 : mark + 3);
  const std::string host = rest.substr(0, rest.find('/'));
  if (scheme.empty() || (grpc && scheme == "grpc")) {
    scheme = lower_case(exporter_setting("INSECURE").value_or("")) == "false" ? "https" : "http";
  }
  if (host.empty() || (scheme != "http" && scheme != "https")) {
    throw Error("--otlp-traces-endpoint {} is not an address for the protocol {}",
                hub::http::without_credentials(endpoint), grpc ? "grpc" : "http/protobuf");
  }
  std::string_view path = std::string_view(rest).substr(host.size());
  if (path.size() <= 1) path = "/v1/traces";
  return fmt::format("{}://{}{}", scheme, host, grpc ? kGrpcMethod : path);
}

Collector read_collector(const std::string& endpoint) {
  const std::string protocol = exporter_setting("PROTOCOL").value_or("grpc");
  if (protocol != "grpc" && protocol != "http/protobuf") {
    throw Error("{} must be grpc or http/protobuf", exporter_variable("PROTOCOL"));
  }
  Collector collector{.url = url_of(endpoint, protocol == "grpc"),
                      .grpc = protocol == "grpc",
                      .authorities = exporter_setting("CERTIFICATE"),
                      .client_certificate = exporter_setting("CLIENT_CERTIFICATE"),
                      .client_key = exporter_setting("CLIENT_KEY")};
  for (const auto& [name, value] : read_pairs(exporter_variable("HEADERS"))) {
    collector.headers.push_back(fmt::format("{}: {}", name, value));
  }
  return collector;
}

Sampler read_sampler() {
  constexpr std::string_view kPrefix = "parentbased_";
  std::string name = environment("OTEL_TRACES_SAMPLER").value_or("parentbased_always_on");
  const bool follows_parent = name.starts_with(kPrefix);
  if (follows_parent) name.erase(0, kPrefix.size());
  if (name == "always_on") return {follows_parent, 1};
  if (name == "always_off") return {follows_parent, 0};
  if (name == "traceidratio") return {follows_parent, read_number("OTEL_TRACES_SAMPLER_ARG", 1, 1)};
  throw Error("OTEL_TRACES_SAMPLER must be always_on, always_off or traceidratio, perhaps after {}",
              kPrefix);
}

Attributes read_resource() {
  std::map<std::string, std::string> pairs = read_pairs("OTEL_RESOURCE_ATTRIBUTES");
  if (const auto name = environment("OTEL_SERVICE_NAME")) pairs["service.name"] = *name;
  pairs.emplace("service.name", "quire");
  Attributes resource;
  for (const auto& [key, value] : pairs) resource.push_back({key, value});
  return resource;
}

}  // namespace

// The low half of the id decides, so that all the services in a trace decide alike.
bool Sampler::keeps(const Parent& parent) const {
  if (follows_parent && !parent.span_id.empty()) return parent.sampled;
  uint64_t low = 0;
  for (const unsigned char byte : parent.trace_id) low = low << 8 | byte;
  return share == 1 || static_cast<double>(low) < std::ldexp(share, 64);
}

Settings read_settings(const std::string& endpoint) {
  const double delay = read_number("OTEL_BSP_SCHEDULE_DELAY", 5000, 3'600'000);
  return {.collector = read_collector(endpoint),
          .sampler = read_sampler(),
          .resource = read_resource(),
          .delay = std::chrono::milliseconds(std::llround(delay))};
}

}  // namespace quire::server::otlp
