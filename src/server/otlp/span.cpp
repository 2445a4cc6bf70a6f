#include "server/otlp/span.h"

#include <charconv>

#include "base/overloaded.h"
#include "base/utf8.h"
#include "base/version.h"
#include "server/otlp/protobuf.h"
#include "server/request_id.h"

namespace quire::server::otlp {
namespace {

constexpr size_t kMaxStateBytes = 512;

// The numbers of fields and values in opentelemetry-proto.
enum AnyValueField { string_value = 1, int_value = 3, double_value = 4 };
enum KeyValueField { pair_key = 1, pair_value = 2 };
enum StatusField { status_message = 2, status_code = 3 };
enum ScopeField { scope_name = 1, scope_version = 2 };
enum ScopeSpansField { scope = 1, scope_span = 2 };
enum ResourceField { resource_attribute = 1 };
enum ResourceSpansField { span_resource = 1, scope_spans = 2 };
enum RequestField { resource_spans = 1 };
enum SpanField {
  trace_id = 1,
  span_id = 2,
  trace_state = 3,
  parent_span_id = 4,
  span_name = 5,
  span_kind = 6,
  start_time = 7,
  end_time = 8,
  span_attribute = 9,
  span_status = 15,
};
constexpr int kServerKind = 2;
constexpr int kErrorCode = 2;

std::string from_hex(std::string_view digits) {
  std::string bytes;
  for (size_t i = 0; i < digits.size(); i += 2) {
    unsigned char byte = 0;
    std::from_chars(&digits[i], &digits[i] + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

// A later version may add fields, after another dash.
bool is_traceparent(std::string_view text) {
  constexpr std::string_view kShape = "xx-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx";
  if (text.size() < kShape.size() || text.starts_with("ff")) return false;
  for (size_t i = 0; i < kShape.size(); ++i) {
    const std::string_view allowed = kShape[i] == '-' ? "-" : "0123456789abcdef";
    if (allowed.find(text[i]) == std::string_view::npos) return false;
  }
  return text.size() == kShape.size() || (!text.starts_with("00") && text[kShape.size()] == '-');
}

bool is_null(std::string_view id) { return id.find_first_not_of('\0') == std::string_view::npos; }

uint64_t nanoseconds(std::chrono::system_clock::time_point time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

// A collector refuses a whole batch for one string that is not UTF-8.
Message message_of(const Attribute& attribute) {
  Message value;
  std::visit(
      Overloaded{[&](const std::string& text) { value.bytes(string_value, utf8::repair(text)); },
                 [&](int64_t number) { value.integer(int_value, number); },
                 [&](double number) { value.real(double_value, number); }},
      attribute.value);
  return Message().bytes(pair_key, utf8::repair(attribute.key)).message(pair_value, value);
}

Message message_of(const Span& span) {
  Message message;
  message.bytes(trace_id, span.parent.trace_id)
      .bytes(span_id, from_hex(random_id()))
      .bytes(trace_state, utf8::repair(span.parent.state))
      .bytes(parent_span_id, span.parent.span_id)
      .bytes(span_name, span.name)
      .integer(span_kind, kServerKind)
      .fixed64(start_time, nanoseconds(span.start))
      .fixed64(end_time, nanoseconds(span.end));
  for (const Attribute& each : span.attributes) message.message(span_attribute, message_of(each));
  if (span.error) {
    message.message(span_status, Message()
                                     .bytes(status_message, utf8::repair(*span.error))
                                     .integer(status_code, kErrorCode));
  }
  return message;
}

}  // namespace

Parent Parent::from_headers(std::string_view traceparent, std::string_view tracestate) {
  if (is_traceparent(traceparent)) {
    Parent parent{.trace_id = from_hex(traceparent.substr(3, 32)),
                  .span_id = from_hex(traceparent.substr(36, 16)),
                  .state = std::string(tracestate.size() <= kMaxStateBytes ? tracestate : ""),
                  .sampled = (from_hex(traceparent.substr(53, 2))[0] & 1) != 0};
    if (!is_null(parent.trace_id) && !is_null(parent.span_id)) return parent;
  }
  return {.trace_id = from_hex(random_id() + random_id())};
}

std::string encode(const Attributes& resource, std::span<const Span> spans) {
  Message origin;
  for (const Attribute& each : resource) origin.message(resource_attribute, message_of(each));
  Message scoped;
  scoped.message(scope,
                 Message().bytes(scope_name, "vllm.llm_engine").bytes(scope_version, version()));
  for (const Span& span : spans) scoped.message(scope_span, message_of(span));
  return Message()
      .message(resource_spans,
               Message().message(span_resource, origin).message(scope_spans, scoped))
      .wire();
}

}  // namespace quire::server::otlp
