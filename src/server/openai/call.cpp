#include "server/openai/call.h"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/strings.h"
#include "server/errors.h"
#include "server/openai/constraint_fields.h"
#include "server/openai/transfer_fields.h"
#include "server/request_id.h"
#include "serving/text_codec.h"

namespace quire::server::openai {
namespace {

constexpr int kMaxStopStrings = 64;
constexpr int kMaxStopBytes = 4096;
constexpr int kMaxStopTokens = 1024;
constexpr double kMaxBias = 100;
constexpr float kMaxPenalty = 10;

Kind<std::vector<std::string>> stop_strings() {
  constexpr const char* kStop = R"({"type":"string","minLength":1})";
  return {fmt::format("a string or a list of up to {}, each of 1 to {} bytes", kMaxStopStrings,
                      kMaxStopBytes),
          [](const Json& value) {
            std::vector<std::string> stops;
            const auto add = [&](const Json& stop) {
              stops.push_back(kind::text(kMaxStopBytes).read(stop));
              kind::expect_value(!stops.back().empty(), stop);
            };
            value.is_array() ? kind::for_each(value, kMaxStopStrings, add) : add(value);
            return stops;
          },
          kind::either_schema({kStop, kind::list_schema(kStop, kMaxStopStrings)})};
}

TokenId parse_token_id(const std::string& text) {
  const auto id = to_number<int>(text);
  if (!id) {
    throw RequestError("logit_bias", "logit_bias has the key \"{:.40}\", which is no token id.",
                       text);
  }
  return TokenId{*id};
}

Kind<std::vector<TokenBias>> biases() {
  return {"an object from token ids to numbers",
          [](const Json& value) {
            kind::expect_type(value.is_object(), value);
            std::vector<TokenBias> result;
            for (const auto& [token, bias] : value.get_ref<const Json::object_t&>()) {
              kind::expect_type(bias.is_number(), bias);
              const double clamped = std::clamp(bias.get<double>(), -kMaxBias, kMaxBias);
              result.push_back({parse_token_id(token), static_cast<float>(clamped)});
            }
            return result;
          },
          R"({"type":"object","propertyNames":{"pattern":"^[0-9]+$"},)"
          R"("additionalProperties":{"type":"number"}})"};
}

Kind<std::optional<uint64_t>> seed() {
  return kind::as(kind::integer64(), [](int64_t seed) {
    return seed == -1 ? std::nullopt : std::optional(static_cast<uint64_t>(seed));
  });
}

Kind<std::optional<StreamOptions>> stream_options_kind() {
  return {"an object",
          [](const Json& value) {
            StreamOptions options;
            read_fields(
                value,
                {field("include_usage", options.include_usage, kind::boolean(), ""),
                 field("continuous_usage_stats", options.continuous_usage, kind::boolean(), "")},
                "stream_options.");
            return value.empty() ? std::nullopt : std::optional(options);
          },
          R"({"type":"object","properties":{"include_usage":{"type":["boolean","null"]},)"
          R"("continuous_usage_stats":{"type":["boolean","null"]}}})"};
}

Fields sampling_fields(serving::Request& request) {
  return {
      field("n", request.choices, kind::integer(1, serving::kMaxChoices),
            "Choices for each prompt."),
      field("temperature", request.temperature, kind::number(0, 2),
            "0 is greedy. Other values below 0.01 count as 0.01. The model's default, else 1."),
      field("top_p", request.top_p, kind::positive_number(1), "The model's default, else 1."),
      field("top_k", request.top_k, kind::integer(-1),
            "0 and -1 keep all tokens. The model's default, else 0."),
      field("min_p", request.min_p, kind::number(0, 1), "The model's default, else 0."),
      field("repetition_penalty", request.repetition_penalty, kind::positive_number(),
            "Covers the prompt and the output. The model's default, else 1."),
      field("presence_penalty", request.presence_penalty, kind::number(-2, 2),
            "Covers the output. The server's default, else 0."),
      field("frequency_penalty", request.frequency_penalty, kind::number(-2, 2),
            "Covers the output. The server's default, else 0."),
      field("logit_bias", request.biases, biases(), "Added to logits, after clamping to ±100."),
      field("seed", request.seed, seed(),
            "Choice i uses seed + i. Absent or -1 draws a seed from the server's `--seed`."),
      field("use_beam_search", request.beam_search, kind::boolean(),
            "Search with a beam as wide as `n`, in place of sampling."),
      field("length_penalty", request.length_penalty, kind::number(-kMaxPenalty, kMaxPenalty),
            "A beam's score is the sum of its logprobs over its length to this power."),
  };
}

Fields length_fields(serving::Request& request) {
  return {
      field("min_tokens", request.min_tokens, kind::integer(0),
            "Until then, no stop token or EOS is drawn, even with `ignore_eos`, and no stop string "
            "matches."),
      field("ignore_eos", request.ignore_eos, kind::boolean(),
            "Run past all of the model's EOS tokens."),
      field("stop", request.stop_strings, stop_strings(),
            "The match that ends first stops the choice."),
      field("stop_token_ids", request.stop_tokens,
            kind::list_of(kind::token_id(), "token ids", kMaxStopTokens),
            "A stop token counts in ids and usage, but adds no text."),
      field("include_stop_str_in_output", request.keep_stop_text, kind::boolean(),
            "Keep the stop string, or the stop token's text."),
      field("truncate_prompt_tokens", request.truncation.tokens, truncation_length(),
            "Cut the prompt to this many tokens. -1 keeps what fits beside `max_tokens`."),
      field("truncation_side", request.truncation.keep_start,
            kind::as(kind::one_of({"left", "right"}),
                     [](const std::string& side) { return side == "right"; }),
            "The side that is cut.")
          .defaults_to("\"left\""),
  };
}

Fields unbuilt_fields() {
  return {
      unbuilt("logprob_token_ids", {"[]"}),
      unbuilt("logits_processors", {"[]"}),
      unbuilt("repetition_detection"),
      unbuilt("watermarking", {"false"}),
  };
}

}  // namespace

Kind<int> truncation_length() {
  return {"-1, or a 32-bit integer above 0",
          [](const Json& value) {
            const int length = kind::integer(serving::Truncation::kWhatFits).read(value);
            kind::expect_value(length != 0, value);
            return length;
          },
          R"({"type":"integer","minimum":-1,"not":{"const":0}})"};
}

Fields Call::fields() {
  Fields own{
      field("best_of", best_of, kind::integer(1), "Accepted up to `n`, where it changes nothing."),
      field("stream", stream, kind::boolean(), "Answer with server-sent events."),
      field("stream_options", stream_options, stream_options_kind(),
            "Needs `stream`. `include_usage` adds a last chunk with `usage`, and with it "
            "`continuous_usage_stats` puts `usage` on every chunk."),
      field("skip_special_tokens", request.skip_special_tokens, kind::boolean(),
            "Leave special tokens out of the text."),
      field("prompt_logprobs", request.prompt_logprobs, kind::integer(-1),
            "Score the prompt, with this many alternatives. With `stream`, only 0 is accepted, and "
            "it gives no scores."),
      field("return_token_ids", return_token_ids, kind::boolean(),
            "Add `token_ids` and `prompt_token_ids`. Always on without a tokenizer."),
      field("return_tokens_as_token_ids", label_tokens_by_id, kind::boolean(),
            "In logprobs, write a token as `token_id:N`. `--return-tokens-as-token-ids` makes it "
            "the default."),
      field("priority", request.priority, kind::integer64(),
            "Lower runs first, under `--scheduling-policy priority`."),
      field("cache_salt", request.cache_salt, kind::text(kMaxSaltBytes),
            "Requests share cached prefixes only if their salts are equal."),
      field("request_id", request_id, kind::text(kMaxRequestIdBytes),
            "Ends the reply's `id`, unless there is an `X-Request-Id` header."),
      transfer_field(request),
  };
  return Fields{model_field(model)} + sampling_fields(request) + length_fields(request) +
         constraint_fields(request) + std::move(own) + unbuilt_fields();
}

void Call::finish(const Context& context, const http::Request& http_request) {
  request.adapter = context.find_adapter(model);
  if (best_of > request.choices) {
    throw RequestError("best_of", "best_of above n is not supported. Ask for n choices and pick.");
  }
  if (stream_options && !stream) {
    throw RequestError("stream_options", "stream_options can only be given when stream is true.");
  }
  if (stream && std::exchange(request.prompt_logprobs, std::nullopt).value_or(0) != 0) {
    throw RequestError("prompt_logprobs", "prompt_logprobs are not available when stream is true.");
  }
  if (stream && request.leases)
    throw RequestError("kv_transfer_params",
                       "do_remote_decode is not available when stream is true.");
  if (const auto id = http_request.header("X-Request-Id")) request_id = *id;
  if (context.options.force_include_usage) stream_options = {true, true};
  if (context.service.codec().tokenizer() == nullptr) return_token_ids = true;
  request.streams = stream;
  request.arrival = http_request.arrival;
}

}  // namespace quire::server::openai

std::string quire::server::describe_generation() { return describe(openai::Call().fields()); }
