// POST /v1/completions

#include <algorithm>
#include <utility>
#include <variant>

#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "server/errors.h"
#include "server/openai/reply.h"
#include "serving/planner.h"
#include "serving/text_codec.h"

namespace quire::server {
namespace {

using serving::Output;
using Prompt = std::variant<std::string, std::vector<TokenId>>;

constexpr int kDefaultMaxTokens = 16;

Kind<std::vector<Prompt>> prompts_kind() {
  static const std::string prompt_schema =
      kind::either_schema({kind::text().schema, kind::list_schema(kind::token_id().schema)});
  return {
      fmt::format("a string, a list of token ids, or a list of up to {} of either",
                  serving::kMaxChoices),
      [](const Json& value) {
        const auto ids = kind::list_of(kind::token_id(), "token ids");
        std::vector<Prompt> prompts;
        const auto add = [&](const Json& one) {
          prompts.push_back(one.is_array() ? Prompt(ids.read(one)) : kind::text().read(one));
        };
        const bool many = value.is_array() && !value.empty() && !value.front().is_number();
        many ? kind::for_each(value, serving::kMaxChoices, add) : add(value);
        return prompts;
      },
      kind::either_schema({prompt_schema, kind::list_schema(prompt_schema, serving::kMaxChoices)})};
}

struct CompletionCall {
  openai::Call common;
  std::vector<Prompt> prompts;
  bool echo = false;
  bool add_special_tokens = true;

  Fields own_fields() {
    return {
        required(field("prompt", prompts, prompts_kind(),
                       "Choice i of prompt p has the index p × `n` + i.")),
        field("max_tokens", common.request.max_tokens, kind::integer(0),
              "0 needs `echo`, and only scores the prompt. The default yields to the context.")
            .defaults_to(std::to_string(kDefaultMaxTokens)),
        field("echo", echo, kind::boolean(), "Put the prompt before the text and the logprobs."),
        field("logprobs", common.request.logprobs, kind::integer(-1),
              "Give each token's logprob, and this many alternatives."),
        field("add_special_tokens", add_special_tokens, kind::boolean(),
              "Add the tokenizer's own, such as BOS, to a prompt that is text."),
        unbuilt("suffix", {R"("")"}),
        unbuilt("prompt_embeds"),
    };
  }
};

// A prompt, as it is put before a choice.
struct Echo {
  std::string text;
  std::vector<int> offsets;
  int characters = 0;
};

Echo echo_of(const text::Tokenizer* tokenizer, std::span<const TokenId> tokens,
             std::optional<std::string> text) {
  if (tokenizer == nullptr) return {.offsets = std::vector<int>(tokens.size())};
  Echo echo{.text = text ? std::move(*text) : tokenizer->decode(tokens, false)};
  echo.offsets = serving::token_offsets(*tokenizer, tokens, echo.text);
  echo.characters = static_cast<int>(utf8::length(echo.text));
  return echo;
}

// Each choice repeats its prompt, as it was given or as its tokens spell it.
void check_echo_size(const CompletionCall& call, const text::Tokenizer& tokenizer) {
  const serving::Request& request = call.common.request;
  size_t bytes = 0;
  for (size_t i = 0; i < request.prompts.size(); ++i) {
    const auto* text = std::get_if<std::string>(&call.prompts[i]);
    bytes += text != nullptr ? text->size() : serving::decoded_bytes(tokenizer, request.prompts[i]);
  }
  if (bytes * request.choices > kMaxRepeatedBytes) {
    throw RequestError("echo", "echo would repeat more than {} MiB of text over all choices.",
                       kMaxRepeatedBytes >> 20);
  }
}

// Fills in the request's prompts, and returns their echoes if they are asked for.
std::vector<Echo> prepare_prompts(CompletionCall& call, const serving::Service& service) {
  const serving::TextCodec& codec = service.codec();
  auto& prompts = call.common.request.prompts;
  std::vector<size_t> lengths;
  for (Prompt& prompt : call.prompts) {
    const auto* text = std::get_if<std::string>(&prompt);
    try {
      prompts.push_back(text != nullptr ? service.encode_prompt(call.common.request, *text,
                                                                call.add_special_tokens, "prompt")
                                        : std::move(std::get<std::vector<TokenId>>(prompt)));
    } catch (const RequestError& fault) {
      throw serving::blame_prompt(fault, prompts.size(), call.prompts.size());
    }
    lengths.push_back(prompts.back().size());
  }
  service.truncate(call.common.request);
  if (call.echo && codec.tokenizer() != nullptr) check_echo_size(call, *codec.tokenizer());

  std::vector<Echo> echoes;
  for (size_t i = 0; call.echo && i < prompts.size(); ++i) {
    auto* text = std::get_if<std::string>(&call.prompts[i]);
    const bool verbatim = text != nullptr && prompts[i].size() == lengths[i];
    echoes.push_back(echo_of(codec.tokenizer(), prompts[i],
                             verbatim ? std::optional(std::move(*text)) : std::nullopt));
  }
  return echoes;
}

// The number of alternatives that serves both wishes.
int widest(int left, int right) {
  const bool all = left == serving::kWholeVocabulary || right == serving::kWholeVocabulary;
  return all ? serving::kWholeVocabulary : std::max(left, right);
}

class CompletionReply final : public openai::Reply {
 public:
  CompletionReply(const Context& context, const openai::Call& call, std::vector<Echo> echoes)
      : Reply(context, call, {"cmpl-", "text_completion", "text_completion"}),
        echoes_(std::move(echoes)) {}

 private:
  void write_whole_choice(JsonWriter& json, const Output& output) const override {
    write_choice(json, output, true);
    write_prompt_logprobs(json, output);
  }

  void write_chunks(const Output& output, bool opens) override {
    write_chunk(
        output.choice, [&](JsonWriter& json) { write_choice(json, output, opens); },
        [](JsonWriter& /*json*/) {});
  }

  void write_choice(JsonWriter& json, const Output& output, bool opens) const {
    const Echo* echo = echoes_.empty() ? nullptr : &echoes_[prompt_index(output.choice)];
    json.member("index", output.choice);
    json.member("text", echo != nullptr && opens ? echo->text + output.text : output.text);
    write_logprobs(json.key("logprobs"), output, echo, opens);
    write_ending(json, output);
    write_token_ids(json, output);
    opens ? write_prompt_ids(json, output.choice) : json.member("prompt_token_ids", nullptr);
  }

  void write_logprobs(JsonWriter& json, const Output& output, const Echo* echo, bool opens) const {
    const serving::Request& request = call().request;
    if (!request.logprobs) return json.value(nullptr);
    std::optional<openai::LogprobWriter::Prompt> prompt;
    std::vector<int> offsets;
    if (echo != nullptr && opens) {
      prompt = {request.prompts[prompt_index(output.choice)].front(), output.prompt_scores};
      offsets = echo->offsets;
    }
    for (const int offset : output.offsets) {
      offsets.push_back(offset + (echo != nullptr ? echo->characters : 0));
    }
    logprobs().write_completion(json, prompt, output.tokens, offsets, *request.logprobs);
  }

  std::vector<Echo> echoes_;
};

}  // namespace

void create_completion(const Context& context, const ExchangePtr& exchange) {
  CompletionCall call;
  serving::Request& request = call.common.request;
  const auto body =
      read_body(std::move(exchange->request().body), call.own_fields() + call.common.fields());
  call.common.finish(context, exchange->request());
  if (request.max_tokens == 0 && !call.echo) {
    throw RequestError("max_tokens", "max_tokens must be at least 1, unless echo is true.");
  }
  request.default_max_tokens = kDefaultMaxTokens;

  std::vector<Echo> echoes = prepare_prompts(call, context.service);
  auto reply = std::make_shared<CompletionReply>(context, call.common, std::move(echoes));
  if (call.echo && request.logprobs) {
    request.prompt_logprobs = widest(*request.logprobs, request.prompt_logprobs.value_or(0));
  }
  openai::generate(context, exchange, std::move(call.common), std::move(reply),
                   {{"prompts", "prompt"}});
}

std::string completion_schema() {
  CompletionCall call;
  return schema_of(call.own_fields() + call.common.fields());
}

std::string describe_completion() { return describe(CompletionCall().own_fields()); }

}  // namespace quire::server
