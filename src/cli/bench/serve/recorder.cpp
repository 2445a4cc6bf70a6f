#include "cli/bench/serve/recorder.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "cli/api_client.h"
#include "cli/bench/serve/json_skim.h"

namespace quire::cli::bench {

void Recorder::start(double arrival, double now) {
  outcome_.start = now;
  outcome_.queue_time = now - arrival;
}

void Recorder::feed(std::string_view bytes, double now) {
  last_read_ = now;
  events_.feed(bytes, [this](std::string_view data) { read_event(data); });
}

void Recorder::end(const hub::http::Response& response, const std::string& fault) {
  try {
    if (!fault.empty()) throw Error("{}", fault);
    if (!response.succeeded())
      throw Error("status {}: {}", response.status, error_message(response.body));
    feed("\n", last_read_);  // The last line may lack its end.
    if (!has_chunk_) throw Error("the reply has no event with a choice");
  } catch (const Error& error) {
    outcome_.error = error.what();
  }
}

Outcome Recorder::take_outcome() {
  // The text is joined before it is read, since a server may split a surrogate pair.
  const Json text = Json::parse('"' + escaped_text_ + '"', nullptr, false);
  outcome_.text = text.is_string() ? text.get<std::string>() : escaped_text_;
  return std::move(outcome_);
}

void Recorder::read_event(std::string_view data) {
  if (data.empty() || data == "[DONE]") return;
  std::string_view choices;
  bool failed = false;
  const bool whole = skim::members(data, [&](std::string_view key, std::string_view value) {
    if (key == "choices") choices = value;
    if (key == "usage") read_usage(value);
    // Older versions of vLLM send the error itself as the event.
    failed |= (key == "error" && value != "null") || (key == "object" && value == R"("error")");
  });
  if (!whole) throw Error("the server sent an event that is not a JSON object: {:.100}", data);
  if (failed) throw Error("the server failed: {}", error_message(data));
  if (const std::string_view choice = skim::first_element(choices); !choice.empty())
    read_choice(choice);
}

void Recorder::read_choice(std::string_view choice) {
  const double elapsed = last_read_ - outcome_.start;
  if (std::exchange(has_chunk_, true)) {
    outcome_.gaps.push_back(elapsed - outcome_.latency);
  } else {
    outcome_.ttft = elapsed;
  }
  outcome_.latency = elapsed;
  skim::members(choice, [&](std::string_view key, std::string_view value) {
    if (key == "text") escaped_text_ += skim::contents(value);
    if (key == "delta") escaped_text_ += skim::contents(skim::member(value, "content"));
    if (key == "finish_reason" && (value == R"("error")" || value == R"("abort")"))
      throw Error("the server ended the reply with the reason {}", value);
  });
}

void Recorder::read_usage(std::string_view usage) {
  skim::members(usage, [&](std::string_view key, std::string_view value) {
    const std::optional<int> count = to_number<int>(value);
    if (!count || *count < 0) return;
    if (key == "prompt_tokens") outcome_.input_tokens = *count;
    if (key == "completion_tokens") outcome_.output_tokens = *count;
  });
}

}  // namespace quire::cli::bench
