#include <algorithm>

#include "server/chat_media.h"
#include "server/conversation_input.h"
#include "server/errors.h"
#include "server/json_writer.h"
#include "server/routes.h"
#include "serving/planner.h"
#include "serving/text_codec.h"

namespace quire::server {
namespace {

struct TokenizeCall {
  std::string model;
  std::optional<std::string> prompt;
  std::optional<bool> add_special_tokens;
  bool return_token_strs = false;

  Fields fields() {
    return {
        model_field(model),
        field("prompt", prompt, kind::text(), "The text. Give either this or `messages`."),
        field("add_special_tokens", add_special_tokens, kind::boolean(),
              "Add the tokenizer's own, such as BOS. On by default for `prompt`, off for "
              "`messages`."),
        field("return_token_strs", return_token_strs, kind::boolean(),
              "Also give each token as the vocabulary spells it."),
    };
  }
};

struct DetokenizeCall {
  std::string model;
  std::vector<TokenId> tokens;

  Fields fields() {
    return {
        model_field(model),
        required(field("tokens", tokens, kind::list_of(kind::token_id(), "token ids"),
                       "Special tokens among them are kept.")),
    };
  }
};

}  // namespace

void tokenize(const Context& context, const ExchangePtr& exchange) {
  TokenizeCall call;
  ConversationInput conversation;
  const auto body =
      read_body(std::move(exchange->request().body), call.fields() + conversation.fields());
  context.check_model(call.model);
  if (call.prompt.has_value() == (conversation.chat.messages != nullptr)) {
    throw ShapeError("prompt", "Exactly one of prompt and messages is required.");
  }
  if (!call.prompt) conversation.finish(context.options);
  conversation.chat.add_special_tokens = call.add_special_tokens.value_or(false);
  const Workers::Aside aside = step_aside(conversation.chat, *exchange);
  const serving::TextCodec& codec = context.service.codec();
  const std::vector<TokenId> tokens =
      call.prompt ? codec.encode(*call.prompt, call.add_special_tokens.value_or(true), "prompt")
                  : serving::tokenize_chat(context.service, conversation.chat);

  std::optional<std::vector<std::string_view>> spellings;
  if (call.return_token_strs) {
    spellings.emplace();
    for (const TokenId token : tokens) spellings->push_back(codec.tokenizer()->spelling(token));
  }
  std::string reply = json_object([&](JsonWriter& json) {
    json.member("count", tokens.size());
    json.member("max_model_len", context.service.model().context());
    json.member("tokens", tokens);
    json.member("token_strs", spellings);
  });
  exchange->respond({.body = std::move(reply)});
}

void detokenize(const Context& context, const ExchangePtr& exchange) {
  DetokenizeCall call;
  const auto body = read_body(std::move(exchange->request().body), call.fields());
  context.check_model(call.model);
  const text::Tokenizer& tokenizer = context.service.codec().tokenizer_for("tokens");
  serving::check_tokens(call.tokens, std::max(context.service.model().vocab_size, tokenizer.size()),
                        "tokens");
  if (serving::decoded_bytes(tokenizer, call.tokens) > kMaxRepeatedBytes) {
    throw RequestError("tokens", "The tokens make more than {} MiB of text.",
                       kMaxRepeatedBytes >> 20);
  }
  const std::string prompt = tokenizer.decode(call.tokens, false);
  exchange->respond(
      {.body = json_object([&](JsonWriter& json) { json.member("prompt", prompt); })});
}

std::string tokenize_schema() {
  return schema_of(TokenizeCall().fields() + ConversationInput().fields());
}

std::string detokenize_schema() { return schema_of(DetokenizeCall().fields()); }

std::string describe_tokenize() { return describe(TokenizeCall().fields()); }

std::string describe_detokenize() { return describe(DetokenizeCall().fields()); }

}  // namespace quire::server
