#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace quire::server::otlp {

struct Attribute {
  std::string key;
  std::variant<std::string, int64_t, double> value;
};

using Attributes = std::vector<Attribute>;

// Where in a trace a span belongs. Ids are bytes, not hex digits.
struct Parent {
  std::string trace_id;
  std::string span_id;  // Empty if the span starts the trace.
  std::string state;
  bool sampled = true;

  // From the W3C headers. If `traceparent` is not valid, a new trace.
  static Parent from_headers(std::string_view traceparent, std::string_view tracestate);
};

// Of the kind "server".
struct Span {
  std::string_view name;
  Parent parent;
  std::chrono::system_clock::time_point start;
  std::chrono::system_clock::time_point end;
  Attributes attributes;
  std::optional<std::string> error;
};

// An ExportTraceServiceRequest in protobuf's wire format. It draws each span's own id.
std::string encode(const Attributes& resource, std::span<const Span> spans);

}  // namespace quire::server::otlp
