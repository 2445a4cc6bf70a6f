#include "server/responses/reply.h"

#include <ctime>
#include <utility>

#include "server/json_node.h"
#include "server/named_events.h"
#include "server/request_id.h"

namespace quire::server::responses {
namespace {

using serving::Output;
using Reason = serving::Ending::Reason;

std::optional<Problem> problem_of(const serving::Ending& ending) {
  if (ending.reason == Reason::aborted)
    return Problem::plain(503, "The server aborted the request.");
  if (ending.reason == Reason::stuck) return Problem::plain(400, ending.fault);
  if (ending.reason == Reason::failed) return Problem::internal("The engine has failed.");
  return std::nullopt;
}

void write_error(JsonWriter& json, const Problem& problem) {
  json.object([&] {
    json.member("code", problem.status < 500 ? "invalid_prompt" : "server_error");
    json.member("message", problem.message);
  });
}

// The events about a block's content are named by this, and then "delta" or "done".
std::string_view content_name(const Block& block) {
  if (block.kind == Block::Kind::call) return "function_call_arguments";
  return block.kind == Block::Kind::text ? "output_text" : "reasoning_text";
}

}  // namespace

Reply::Reply(const Context& context, Heading heading)
    : context_(context),
      heading_(std::move(heading)),
      item_stem_(random_id()),
      logprobs_(context, heading_.reasoning_end) {}

http::Response Reply::whole(std::span<const Output> outputs) {
  take(outputs.front(), nullptr);
  if (problem_) return problem_->response();
  std::string response = body(final_status());
  if (heading_.history) context_.responses->add(heading_.id, record(response));
  return {.body = std::move(response)};
}

std::string_view Reply::events(const Output& output) {
  open_stream();
  take(output, this);
  if (!output.ending) return events_;
  const std::string response = body(final_status());
  if (heading_.history) context_.responses->add(heading_.id, record(response));
  // A response that was cut off ends this way too, as vLLM's does. Its status tells.
  announce(problem_ ? "failed" : "completed", response);
  return events_;
}

std::string Reply::failure_events(const Problem& problem) {
  open_stream();
  problem_ = problem;
  announce("failed", body("failed"));
  return events_;
}

StoredResponse Reply::running() const {
  return {body("in_progress"), *heading_.history, true, body("cancelled")};
}

StoredResponse Reply::finished(const Output& output) {
  take(output, nullptr);
  return record(body(final_status()));
}

void Reply::take(const Output& output, Turn::Listener* listener) {
  if (heading_.logprobs) logprobs_.add(output);
  turn_.add(output, listener);
  if (output.ending) problem_ = problem_of(*output.ending);
}

std::string_view Reply::final_status() const {
  if (problem_) return "failed";
  return turn_.ended_by(Reason::length) ? "incomplete" : "completed";
}

// A stop string can cut a call short too.
bool Reply::is_cut_off(size_t index) const {
  const Block& block = turn_.blocks()[index];
  if (block.kind == Block::Kind::call) return !as_json_object(block.content);
  return index + 1 == turn_.blocks().size() && turn_.is_cut_off();
}

StoredResponse Reply::record(std::string body) {
  Transcript turn;
  for (const Block& block : turn_.blocks()) {
    if (block.kind == Block::Kind::reasoning) turn.add_reasoning(block.content);
    if (block.kind == Block::Kind::text) turn.add_text("assistant", block.content);
    if (block.kind == Block::Kind::call && as_json_object(block.content)) {
      turn.add_call(block.call_id, block.name, block.content);
    }
  }
  heading_.history->append(turn);
  return {std::move(body), std::move(*heading_.history), heading_.background};
}

std::string Reply::body(std::string_view status) const {
  std::string text = heading_.opening;
  JsonWriter json(text);
  json.member("status", status);
  json.member("completed_at",
              status == "completed" ? std::optional(std::time(nullptr)) : std::nullopt);
  json.key("incomplete_details")
      .literal(status == "incomplete" ? R"({"reason":"max_output_tokens"})" : "null");
  json.key("error");
  problem_ ? write_error(json, *problem_) : json.value(nullptr);
  json.key("output").array([&] {
    for (size_t i = 0; i < turn_.blocks().size(); ++i) write_item(json, i, true);
  });
  json.key("usage");
  turn_.ending() ? write_usage(json) : json.value(nullptr);
  return text + '}';
}

void Reply::write_item(JsonWriter& json, size_t index, bool done) const {
  const Block& block = turn_.blocks()[index];
  json.object([&] {
    json.member("id", item_id(index));
    json.member("status", !done ? "in_progress" : is_cut_off(index) ? "incomplete" : "completed");
    if (block.kind == Block::Kind::call) {
      json.member("type", "function_call");
      json.member("call_id", block.call_id);
      json.member("name", block.name);
      json.member("arguments", block.content);
      return;
    }
    if (block.kind == Block::Kind::text) {
      json.member("type", "message");
      json.member("role", "assistant");
    } else {
      json.member("type", "reasoning");
      json.key("summary").literal("[]");
    }
    json.key("content").array([&] {
      if (done) write_part(json, block);
    });
  });
}

void Reply::write_part(JsonWriter& json, const Block& block) const {
  json.object([&] {
    json.member("type", content_name(block));
    json.member("text", block.content);
    if (block.kind != Block::Kind::text) return;
    json.key("annotations").literal("[]");
    json.key("logprobs").literal(block.content.empty() ? "[]" : logprobs_.all());
  });
}

void Reply::write_usage(JsonWriter& json) const {
  json.object([&] {
    json.member("input_tokens", heading_.prompt_tokens);
    json.key("input_tokens_details").object([&] {
      json.member("cached_tokens", turn_.cached_tokens());
      json.member("cache_write_tokens", 0);
    });
    json.member("output_tokens", turn_.tokens());
    json.key("output_tokens_details").object([&] {
      json.member("reasoning_tokens", turn_.reasoning_tokens());
    });
    json.member("total_tokens", heading_.prompt_tokens + turn_.tokens());
  });
}

std::string Reply::item_id(size_t index) const {
  const Block::Kind kind = turn_.blocks()[index].kind;
  const char* prefix = kind == Block::Kind::call ? "fc" : kind == Block::Kind::text ? "msg" : "rs";
  return fmt::format("{}_{}{:04x}", prefix, item_stem_, index);
}

void Reply::append(std::string_view type, std::invocable<JsonWriter&> auto write_members) {
  append_event(events_, fmt::format("response.{}", type), [&](JsonWriter& json) {
    json.member("sequence_number", sequence_number_++);
    write_members(json);
  });
}

void Reply::append_about_block(std::string_view type,
                               std::invocable<JsonWriter&> auto write_members) {
  const size_t index = turn_.blocks().size() - 1;
  append(type, [&](JsonWriter& json) {
    json.member("item_id", item_id(index));
    json.member("output_index", index);
    if (turn_.blocks().back().kind != Block::Kind::call) json.member("content_index", 0);
    write_members(json);
  });
}

void Reply::append_item(std::string_view type, bool done) {
  const size_t index = turn_.blocks().size() - 1;
  append(type, [&](JsonWriter& json) {
    json.member("output_index", index);
    write_item(json.key("item"), index, done);
  });
}

void Reply::announce(std::string_view type, std::string_view response) {
  append(type, [&](JsonWriter& json) { json.key("response").literal(response); });
}

void Reply::open_stream() {
  events_.clear();
  if (sequence_number_ > 0) return;
  const std::string response = body("in_progress");
  announce("created", response);
  announce("in_progress", response);
}

void Reply::opened(const Block& block) {
  append_item("output_item.added", false);
  if (block.kind == Block::Kind::call) return;
  append_about_block("content_part.added",
                     [&](JsonWriter& json) { write_part(json.key("part"), block); });
}

void Reply::extended(const Block& block, std::string_view piece) {
  append_about_block(fmt::format("{}.delta", content_name(block)), [&](JsonWriter& json) {
    json.member("delta", piece);
    if (block.kind == Block::Kind::text) json.key("logprobs").literal(logprobs_.take_new());
  });
}

void Reply::closed(const Block& block) {
  const bool is_call = block.kind == Block::Kind::call;
  append_about_block(fmt::format("{}.done", content_name(block)), [&](JsonWriter& json) {
    json.member(is_call ? "arguments" : "text", block.content);
    if (is_call) json.member("name", block.name);
    if (block.kind == Block::Kind::text) json.key("logprobs").literal(logprobs_.all());
  });
  if (!is_call) {
    append_about_block("content_part.done",
                       [&](JsonWriter& json) { write_part(json.key("part"), block); });
  }
  append_item("output_item.done", true);
}

}  // namespace quire::server::responses
