#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "server/otlp/span.h"

namespace quire::server::otlp {

struct Collector {
  std::string url;
  bool grpc = true;
  std::vector<std::string> headers;  // Whole lines.
  // PEM files.
  std::optional<std::string> authorities;
  std::optional<std::string> client_certificate;
  std::optional<std::string> client_key;
};

struct Sampler {
  bool follows_parent = true;
  double share = 1;

  bool keeps(const Parent& parent) const;
};

struct Settings {
  Collector collector;
  Sampler sampler;
  Attributes resource;
  std::chrono::milliseconds delay;  // The longest that a span waits for others to join it.
};

// Reads OpenTelemetry's environment variables. Throws an Error that names the one at fault.
Settings read_settings(const std::string& endpoint);

}  // namespace quire::server::otlp
