// POST /v1/chat/completions

#include <utility>

#include <nlohmann/json.hpp>

#include "server/conversation_input.h"
#include "server/errors.h"
#include "server/openai/reply.h"

namespace quire::server {
namespace {

using serving::Output;

// A named function and "required" need a constraint on the output.
Kind<std::string> tool_choice_kind() {
  Kind<std::string> choice = kind::one_of({"none", "auto"});
  choice.words += ", as tool calls are not supported";
  choice.read = [read = std::move(choice.read)](const Json& value) {
    kind::expect_value(!value.is_object(), value);
    return read(value);
  };
  return choice;
}

struct ChatCall {
  openai::Call common;
  ConversationInput conversation;
  std::optional<int> max_completion_tokens;
  bool logprobs = false;
  int top_logprobs = 0;
  bool add_special_tokens = false;
  std::string tool_choice = "auto";

  Fields own_fields() {
    return {
        field("max_completion_tokens", max_completion_tokens, kind::integer(1),
              "The model's `max_new_tokens`, else the rest of the context."),
        field("max_tokens", common.request.max_tokens, kind::integer(1),
              "The older name, which loses if both are given."),
        field("logprobs", logprobs, kind::boolean(), "Give each token's logprob and bytes."),
        field("top_logprobs", top_logprobs, kind::integer(-1),
              "Alternatives for each token. Needs `logprobs`."),
        field("add_special_tokens", add_special_tokens, kind::boolean(),
              "Add the tokenizer's own, such as BOS, to those of the template."),
        field("tool_choice", tool_choice, tool_choice_kind(),
              "Must be \"none\" if there are `tools`.")
            .defaults_to("\"auto\""),
        unbuilt("functions", {"[]"}),
        unbuilt("function_call", {R"("none")", R"("auto")"}),
        unbuilt("echo", {"false"}),
        unbuilt("modalities", {R"(["text"])"}),
    };
  }

  void finish(const Options& options) {
    if (conversation.has_tools() && tool_choice != "none") {
      throw RequestError("tool_choice",
                         "tool_choice \"auto\", the default with tools, needs a tool call parser, "
                         "which is not supported. With \"none\", the model still sees the tools.");
    }
    if (options.hide_unused_tools && tool_choice == "none") conversation.tools = nullptr;
    if (top_logprobs != 0 && !logprobs) {
      throw RequestError("top_logprobs", "top_logprobs can only be given when logprobs is true.");
    }
    if (logprobs) common.request.logprobs = top_logprobs;
    if (max_completion_tokens) common.request.max_tokens = max_completion_tokens;
  }
};

class ChatReply final : public openai::Reply {
 public:
  ChatReply(const Context& context, const openai::Call& call, std::string role)
      : Reply(context, call, {"chatcmpl-", "chat.completion", "chat.completion.chunk"}),
        role_(std::move(role)) {}

 private:
  void write_whole_choice(JsonWriter& json, const Output& output) const override {
    json.member("index", output.choice);
    json.key("message").object([&] {
      json.member("role", role_);
      json.member("content", output.text);
      for (const char* unused :
           {"refusal", "annotations", "audio", "function_call", "reasoning", "reasoning_content"}) {
        json.member(unused, nullptr);
      }
    });
    write_details(json, output);
  }

  void write_whole_extras(JsonWriter& json, const Output& first) const override {
    write_prompt_logprobs(json, first);
    write_prompt_ids(json, 0);
  }

  void write_chunks(const Output& output, bool opens) override {
    if (opens) write_opening(output.choice);
    write_chunk(
        output.choice,
        [&](JsonWriter& json) {
          json.member("index", output.choice);
          json.key("delta").object([&] { json.member("content", output.text); });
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
};

}  // namespace

void create_chat_completion(const Context& context, const ExchangePtr& exchange) {
  ChatCall call;
  const auto body =
      read_body(std::move(exchange->request().body),
                call.conversation.fields() + call.own_fields() + call.common.fields());
  call.common.finish(context, exchange->request());
  call.finish(context.options);

  const std::string prompt = call.conversation.render(context.service.codec());
  serving::Request& request = call.common.request;
  request.prompts.push_back(
      context.service.encode_prompt(request, prompt, call.add_special_tokens, "messages"));
  context.service.truncate(request);

  auto reply = std::make_shared<ChatReply>(
      context, call.common, call.conversation.next_role(context.options.response_role));
  openai::generate(
      context, exchange, std::move(call.common), std::move(reply),
      {{"prompts", "messages"},
       {"logprobs", "top_logprobs"},
       {"max_tokens", call.max_completion_tokens ? "max_completion_tokens" : "max_tokens"}});
}

std::string describe_chat_completion() { return describe(ChatCall().own_fields()); }

}  // namespace quire::server
