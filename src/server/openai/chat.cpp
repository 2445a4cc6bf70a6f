// POST /v1/chat/completions

#include <utility>

#include <nlohmann/json.hpp>

#include "server/chat_media.h"
#include "server/conversation_input.h"
#include "server/errors.h"
#include "server/openai/reply.h"
#include "serving/conversation.h"

namespace quire::server {
namespace {

using serving::Output;
using Mode = serving::ToolChoice::Mode;
using Reason = serving::Ending::Reason;

struct ChatCall {
  openai::Call common;
  ConversationInput conversation;
  std::optional<int> max_completion_tokens;
  bool logprobs = false;
  int top_logprobs = 0;
  bool parallel_tool_calls = true;
  bool echo = false;

  Fields fields() { return conversation.fields() + own_fields() + common.fields(); }

  Fields own_fields() {
    serving::Chat& chat = conversation.chat;
    return {
        field("max_completion_tokens", max_completion_tokens, kind::integer(1),
              "The model's `max_new_tokens`, else the rest of the context."),
        field("max_tokens", common.request.max_tokens, kind::integer(1),
              "The older name, which loses if both are given."),
        field("logprobs", logprobs, kind::boolean(), "Give each token's logprob and bytes."),
        field("top_logprobs", top_logprobs, kind::integer(-1),
              "Alternatives for each token. Needs `logprobs`."),
        field("add_special_tokens", chat.add_special_tokens, kind::boolean(),
              "Add the tokenizer's own, such as BOS, to those of the template."),
        field("parallel_tool_calls", parallel_tool_calls, kind::boolean(),
              "Allow more than one call in a turn."),
        field("include_reasoning", chat.include_reasoning, kind::boolean(),
              "Give the reasoning that a parser has found."),
        field("thinking_token_budget", chat.reasoning_budget, kind::integer(-1),
              "End the reasoning after this many tokens. -1 sets no limit."),
        field("echo", echo, kind::boolean(),
              "Begin the content with that of the last message, if it has the reply's role."),
        unbuilt("functions", {"[]"}),
        unbuilt("function_call", {R"("none")", R"("auto")"}),
        unbuilt("modalities", {R"(["text"])"}),
    };
  }

  void finish(const Options& options) {
    conversation.finish(options);
    conversation.chat.tool_choice.parallel = parallel_tool_calls;
    if (conversation.chat.reasoning_budget == -1) conversation.chat.reasoning_budget.reset();
    if (top_logprobs != 0 && !logprobs) {
      throw RequestError("top_logprobs", "top_logprobs can only be given when logprobs is true.");
    }
    if (logprobs) common.request.logprobs = top_logprobs;
    if (max_completion_tokens) common.request.max_tokens = max_completion_tokens;
  }
};

bool has_more_than_text(const Output& output) {
  return !output.reasoning.empty() || !output.tool_calls.empty();
}

void write_reasoning(JsonWriter& json, const Output& output) {
  for (const char* name : {"reasoning", "reasoning_content"}) {
    output.reasoning.empty() ? json.member(name, nullptr) : json.member(name, output.reasoning);
  }
}

void write_tool_calls(JsonWriter& json, const Output& output, bool numbered) {
  if (output.tool_calls.empty()) return;
  json.key("tool_calls").array([&] {
    for (const serving::ToolCall& call : output.tool_calls) {
      const bool begins = !call.id.empty();
      json.object([&] {
        if (numbered) json.member("index", call.index);
        if (begins) json.member("id", call.id);
        if (begins) json.member("type", "function");
        json.key("function").object([&] {
          if (begins) json.member("name", call.name);
          json.member("arguments", call.arguments);
        });
      });
    }
  });
}

class ChatReply final : public openai::Reply {
 public:
  ChatReply(const Context& context, const ChatCall& call)
      : Reply(context, call.common, {"chatcmpl-", "chat.completion", "chat.completion.chunk"}),
        role_(call.conversation.next_role(context.options.response_role)),
        tool_choice_(call.conversation.chat.tool_choice.mode) {
    const Json& last = call.conversation.chat.messages->back();
    if (call.echo && last.at("role") == role_) echo_ = serving::text_of_message(last);
    if (echo_.size() * call.common.request.choices > kMaxRepeatedBytes) {
      throw RequestError("echo", "echo would repeat more than {} MiB of text.",
                         kMaxRepeatedBytes >> 20);
    }
  }

 private:
  std::string_view finish_reason(Reason reason) const override {
    const bool named = reason == Reason::tool_calls && tool_choice_ == Mode::named;
    return Reply::finish_reason(named ? Reason::stop : reason);
  }

  void write_whole_choice(JsonWriter& json, const Output& output) const override {
    json.member("index", output.choice);
    json.key("message").object([&] {
      json.member("role", role_);
      lacks_content(output) ? json.member("content", nullptr)
                            : json.member("content", echo_ + output.text);
      for (const char* unused : {"refusal", "annotations", "audio", "function_call"}) {
        json.member(unused, nullptr);
      }
      write_tool_calls(json, output, false);
      write_reasoning(json, output);
    });
    write_details(json, output);
  }

  // Beside a call that was forced, vLLM gives "" and not null.
  bool lacks_content(const Output& output) const {
    if (!echo_.empty() || !output.text.empty()) return false;
    return output.tool_calls.empty() ? output.reasoning_tokens > 0 || !output.reasoning.empty()
                                     : tool_choice_ == Mode::automatic;
  }

  void write_whole_extras(JsonWriter& json, const Output& first) const override {
    write_prompt_logprobs(json, first);
    write_prompt_ids(json, 0);
  }

  void write_chunks(const Output& output, bool opens) override {
    if (opens) write_opening(output.choice);
    if (opens && !echo_.empty()) write_delta({.choice = output.choice, .text = echo_});
    if (is_news(output)) write_delta(output);
  }

  // A parser takes many tokens without a word.
  bool is_news(const Output& output) const {
    return !call().request.parsing || !output.text.empty() || has_more_than_text(output) ||
           output.ending || call().request.logprobs || call().return_token_ids;
  }

  void write_delta(const Output& output) {
    write_chunk(
        output.choice,
        [&](JsonWriter& json) {
          json.member("index", output.choice);
          json.key("delta").object([&] {
            if (!output.reasoning.empty()) write_reasoning(json, output);
            if (!output.text.empty() || !has_more_than_text(output)) {
              json.member("content", output.text);
            }
            write_tool_calls(json, output, true);
          });
          write_details(json, output);
        },
        [](JsonWriter& /*json*/) {});
  }

  void write_opening(int choice) {
    write_chunk(
        choice,
        [&](JsonWriter& json) {
          json.member("index", choice);
          json.key("delta").object([&] {
            json.member("role", role_);
            json.member("content", "");
          });
          json.member("logprobs", nullptr);
          json.member("finish_reason", nullptr);
        },
        [&](JsonWriter& json) { write_prompt_ids(json, choice); });
  }

  void write_details(JsonWriter& json, const Output& output) const {
    json.key("logprobs");
    call().request.logprobs ? logprobs().write_chat(json, output.tokens) : json.value(nullptr);
    write_ending(json, output);
    write_token_ids(json, output);
  }

  std::string role_;
  Mode tool_choice_;
  std::string echo_;
};

}  // namespace

void create_chat_completion(const Context& context, const ExchangePtr& exchange) {
  ChatCall call;
  const auto body = read_body(std::move(exchange->request().body), call.fields());
  call.common.finish(context, exchange->request());
  call.finish(context.options);

  const Workers::Aside aside = step_aside(call.conversation.chat, *exchange);
  serving::prepare_chat(context.service, call.conversation.chat, call.common.request);

  auto reply = std::make_shared<ChatReply>(context, call);
  openai::generate(
      context, exchange, std::move(call.common), std::move(reply),
      {{"prompts", "messages"},
       {"logprobs", "top_logprobs"},
       {"max_tokens", call.max_completion_tokens ? "max_completion_tokens" : "max_tokens"}});
}

std::string chat_completion_schema() { return schema_of(ChatCall().fields()); }

std::string describe_chat_completion() { return describe(ChatCall().own_fields()); }

}  // namespace quire::server
