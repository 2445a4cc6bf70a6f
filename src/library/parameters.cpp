#include "library/parameters.h"

#include <algorithm>
#include <map>

#include <nlohmann/json.hpp>

#include "server/field_sets.h"
#include "server/openai/call.h"
#include "server/pooling/call.h"

namespace quire::library {
namespace {

using server::field;
using server::Fields;
namespace kind = server::kind;

// Unlike a client of a server, the caller was written for this very version.
void read_strictly(std::string_view json, const Fields& fields) {
  const auto object = server::read_body(std::string(json), fields);
  for (const auto& [name, value] : object->items()) {
    if (std::ranges::count(fields, name, &server::Field::name) == 0)
      throw RequestError(name, "There is no parameter {:.100}.", name);
  }
}

}  // namespace

Parameters::Parameters(std::string_view json) {
  server::openai::Call call;
  serving::Request& own = call.request;
  read_strictly(
      json, server::without(call.fields(),
                            {"model", "stream", "stream_options", "request_id", "return_token_ids",
                             "return_tokens_as_token_ids", "kv_transfer_params"}) +
                Fields{field("max_tokens", own.default_max_tokens, kind::integer(1), ""),
                       field("logprobs", own.logprobs, kind::integer(-1), ""),
                       field("detokenize", own.detokenize, kind::boolean(), ""),
                       field("thinking_token_budget", reasoning_budget, kind::integer(-1), "")});
  if (call.best_of > own.choices)
    throw RequestError("best_of", "best_of above n is not supported.");
  if (!own.detokenize && !own.stop_strings.empty())
    throw RequestError("stop", "stop needs the text, so detokenize must be on.");
  if (own.default_max_tokens && own.min_tokens > *own.default_max_tokens)
    throw RequestError("min_tokens", "min_tokens is above max_tokens.");
  if (reasoning_budget == -1) reasoning_budget.reset();
  own.streams = true;  // The memory for the results is the caller's own, and needs no guard.
  request = std::move(own);
}

PoolingParameters::PoolingParameters(std::string_view json) {
  server::pooling::Call call;
  read_strictly(json, server::without(call.fields(), {"model", "request_id"}) +
                          Fields{field("dimensions", call.request.dimensions, kind::integer(1), ""),
                                 field("each_token", call.request.each_token, kind::boolean(), ""),
                                 field("add_special_tokens", call.encoding.add_special_tokens,
                                       kind::boolean(), "")});
  request = std::move(call.request);
  encoding = std::move(call.encoding);
}

std::string explain(const RequestError& fault) {
  static const std::map<std::string, std::string> kNames{{"prompts", ""},
                                                         {"choices", "n"},
                                                         {"biases", "logit_bias"},
                                                         {"allowed_tokens", "allowed_token_ids"},
                                                         {"stop_strings", "stop"},
                                                         {"stop_tokens", "stop_token_ids"},
                                                         {"most_tokens", "truncate_prompt_tokens"}};
  const auto renamed = kNames.find(fault.field());
  const std::string& name = renamed != kNames.end() ? renamed->second : fault.field();
  const std::string_view message = fault.what();
  if (name.size() != 1 && message.find(name) != std::string_view::npos) return std::string(message);
  return fmt::format("{} (parameter={})", message, name);
}

}  // namespace quire::library
