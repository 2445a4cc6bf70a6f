#include "server/anthropic/reply.h"

#include <utility>
#include <variant>

#include "server/anthropic/messages.h"
#include "server/json_node.h"
#include "server/named_events.h"

namespace quire::server::anthropic {
namespace {

using Reason = serving::Ending::Reason;

// Clients drop a thinking block that has no signature. Nothing checks it on its way back.
constexpr std::string_view kSignature = "unsigned";

std::string_view error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 404) return "not_found_error";
  if (status == 413) return "request_too_large";
  if (status == 503) return "overloaded_error";
  return status < 500 ? "invalid_request_error" : "api_error";
}

// The API has no stop reason for this, and a part of a message must not pass for the whole.
Problem aborted() { return Problem::plain(503, "The server aborted the request."); }

void write_block(JsonWriter& json, const Block& block) {
  if (block.kind == Block::Kind::text) {
    json.member("type", "text");
    json.member("text", block.content);
  } else if (block.kind == Block::Kind::reasoning) {
    json.member("type", "thinking");
    json.member("thinking", block.content);
    json.member("signature", block.content.empty() ? "" : kSignature);
  } else {
    json.member("type", "tool_use");
    json.member("id", block.call_id);
    json.member("name", block.name);
    json.key("input").literal(as_json_object(block.content).value_or("{}"));
  }
}

}  // namespace

std::string error_json(const Problem& problem) {
  return json_object([&](JsonWriter& json) {
    json.member("type", "error");
    json.key("error").object([&] {
      json.member("type", error_type(problem.status));
      json.member("message", problem.message);
    });
  });
}

Reply::Reply(const Context& context, std::string id, const serving::Request& request)
    : context_(context),
      id_(std::move(id)),
      model_(context.model_name(request.adapter.get())),
      prompt_tokens_(static_cast<int>(request.prompts.front().size())) {}

http::Response Reply::whole(std::span<const serving::Output> outputs) {
  turn_.add(outputs.front(), nullptr);
  if (turn_.ended_by(Reason::aborted)) return {aborted().status, error_json(aborted())};
  return {.body =
              json_object([&](JsonWriter& json) { write_message(json, turn_.cached_tokens()); })};
}

std::string_view Reply::events(const serving::Output& output) {
  events_.clear();
  if (!std::exchange(started_, true)) {
    append_event(events_, "message_start", [&](JsonWriter& json) {
      json.key("message").object([&] { write_message(json, output.cached_tokens); });
    });
  }
  turn_.add(output, this);
  if (turn_.ended_by(Reason::aborted)) return events_ += failure_events(aborted());
  if (turn_.ending()) {
    append_event(events_, "message_delta", [&](JsonWriter& json) {
      json.key("delta").object([&] { write_stop(json); });
      write_usage(json, turn_.cached_tokens());
    });
    append_event(events_, "message_stop", [](JsonWriter& /*json*/) {});
  }
  return events_;
}

std::string Reply::failure_events(const Problem& problem) {
  return fmt::format("event: error\ndata: {}\n\n", error_json(problem));
}

void Reply::opened(const Block& block) {
  append_event(events_, "content_block_start", [&](JsonWriter& json) {
    json.member("index", block_index());
    json.key("content_block").object([&] { write_block(json, block); });
  });
}

void Reply::extended(const Block& block, std::string_view piece) {
  switch (block.kind) {
    case Block::Kind::reasoning:
      return append_delta("thinking_delta", "thinking", piece);
    case Block::Kind::text:
      return append_delta("text_delta", "text", piece);
    case Block::Kind::call:
      return append_delta("input_json_delta", "partial_json", piece);
  }
}

void Reply::closed(const Block& block) {
  if (block.kind == Block::Kind::reasoning)
    append_delta("signature_delta", "signature", kSignature);
  append_event(events_, "content_block_stop",
               [&](JsonWriter& json) { json.member("index", block_index()); });
}

void Reply::write_message(JsonWriter& json, int cached_tokens) const {
  json.member("id", id_);
  json.member("type", "message");
  json.member("role", "assistant");
  json.member("model", model_);
  json.key("content").array([&] {
    for (const Block& block : turn_.blocks()) json.object([&] { write_block(json, block); });
  });
  write_stop(json);
  write_usage(json, cached_tokens);
}

void Reply::write_stop(JsonWriter& json) const {
  const std::optional<serving::Ending>& ending = turn_.ending();
  const std::string* sequence = ending ? std::get_if<std::string>(&ending->stop) : nullptr;
  json.key("stop_reason");
  if (!ending) {
    json.value(nullptr);
  } else if (ending->reason == Reason::length) {
    json.value("max_tokens");
  } else if (sequence != nullptr) {
    json.value("stop_sequence");
  } else {
    json.value(turn_.has_calls() ? "tool_use" : "end_turn");
  }
  json.key("stop_sequence");
  sequence != nullptr ? json.value(*sequence) : json.value(nullptr);
}

// Here, unlike in OpenAI's APIs, cached tokens are not among the input tokens.
void Reply::write_usage(JsonWriter& json, int cached_tokens) const {
  const bool details = context_.options.prompt_tokens_details;
  json.key("usage").object([&] {
    json.member("input_tokens", prompt_tokens_ - (details ? cached_tokens : 0));
    json.member("output_tokens", turn_.tokens());
    if (!details) return;
    json.member("cache_read_input_tokens", cached_tokens);
    json.member("cache_creation_input_tokens", 0);
  });
}

void Reply::append_delta(std::string_view type, std::string_view key, std::string_view piece) {
  append_event(events_, "content_block_delta", [&](JsonWriter& json) {
    json.member("index", block_index());
    json.key("delta").object([&] {
      json.member("type", type);
      json.member(key, piece);
    });
  });
}

}  // namespace quire::server::anthropic
