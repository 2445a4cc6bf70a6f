#include "server/responses/call.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

#include "server/chat_media.h"
#include "server/field_sets.h"
#include "server/request_id.h"
#include "server/responses/input.h"

namespace quire::server::responses {
namespace {

constexpr int kMaxMetadata = 16;
constexpr size_t kMaxRepeatedBytes = size_t{2} << 20;  // A waiting request holds them.
constexpr int kMaxTopLogprobs = 20;
constexpr std::string_view kStoreSwitch = "VLLM_ENABLE_RESPONSES_API_STORE=1";

// The members that a response repeats from its request, and their JSON if they are absent.
constexpr std::array<std::pair<std::string_view, std::string_view>, 13> kRepeated{{
    {"instructions", "null"},
    {"max_output_tokens", "null"},
    {"metadata", "{}"},
    {"parallel_tool_calls", "true"},
    {"previous_response_id", "null"},
    {"reasoning", "null"},
    {"temperature", "null"},
    {"text", R"({"format":{"type":"text"}})"},
    {"tool_choice", R"("auto")"},
    {"tools", "[]"},
    {"top_logprobs", "0"},
    {"top_p", "null"},
    {"truncation", R"("disabled")"},
}};

std::string opening_of(const std::string& model, const Heading& heading, const JsonNode& body) {
  std::string text = "{";
  JsonWriter json(text);
  json.member("id", heading.id);
  json.member("object", "response");
  json.member("created_at", std::time(nullptr));
  json.member("model", model);
  json.member("background", heading.background);
  json.member("store", heading.history.has_value());
  for (const auto& [name, absent] : kRepeated) {
    json.key(name).literal(body[name].json_or(absent));
    if (text.size() > kMaxRepeatedBytes) {
      throw RequestError(std::string(name),
                         "With {}, the fields that a response repeats have more than {} bytes.",
                         name, kMaxRepeatedBytes);
    }
  }
  return text;
}

}  // namespace

std::string missing_response(const Options& options, std::string_view id) {
  return fmt::format("There is no stored response {:.200}.", id) +
         (options.store_responses ? "" : fmt::format(" Storing needs {}.", kStoreSwitch));
}

Fields Call::own_fields() {
  return {
      required(field("input", input_, input_kind(), "A string is one message from the user.")),
      field("instructions", instructions_, kind::text(),
            "A leading system message. A later response does not inherit it."),
      field("max_output_tokens", common_.request.max_tokens, kind::integer(1),
            "Reasoning counts. The model's `max_new_tokens`, else the rest of the context."),
      field("tools", tools_, tools_kind(),
            "Each has `type` \"function\" and a `name`, and may have `description`, `parameters` "
            "and `strict`."),
      field("tool_choice", tool_choice_, tool_choice_kind(),
            R"(A function is `{"type": "function", "name": ...}`.)")
          .defaults_to("\"auto\""),
      field("parallel_tool_calls", draft_.settings.tool_choice.parallel, kind::boolean(),
            "Allow more than one call."),
      group("text",
            {field("format", format_, format_kind(), ""), unbuilt("verbosity", {R"("medium")"})},
            "`format` has the `type` \"text\", \"json_object\", or \"json_schema\" with a "
            "`schema`. `verbosity` is refused unless \"medium\"."),
      group("reasoning", {draft_.effort_field()},
            "`effort` is given to the template, and sets its `enable_thinking`."),
      field("include_reasoning", draft_.settings.include_reasoning, kind::boolean(),
            "Put reasoning items in the output."),
      field("thinking_token_budget", draft_.settings.reasoning_budget,
            kind::as(kind::integer(-1),
                     [](int tokens) { return tokens < 0 ? std::nullopt : std::optional(tokens); }),
            "Reasoning is ended after this many tokens. -1 sets no bound."),
      draft_.template_variables_field(),
      field("include", include_, kind::list_of(kind::text(), "strings"),
            "\"message.output_text.logprobs\" gives the text's logprobs. Others add nothing."),
      field("top_logprobs", top_logprobs_, kind::integer(0, kMaxTopLogprobs),
            "Alternatives for each token. Above 0, it gives logprobs without `include`."),
      field("truncation", truncates_,
            kind::as(kind::one_of({"auto", "disabled"}),
                     [](const std::string& mode) { return mode == "auto"; }),
            "\"auto\" keeps the last tokens of a prompt that is too long.")
          .defaults_to("\"disabled\""),
      field("metadata", metadata_, kind::object(kMaxMetadata), "Repeated in the response."),
      field("store", store_, kind::boolean(), "Keep the response, if the server stores any."),
      field("previous_response_id", previous_id_, kind::text(),
            "A stored response, whose conversation comes before `input`."),
      field("background", background_, kind::boolean(),
            "Answer at once, and generate into the store. Not with `stream`."),
      unbuilt("conversation"),
      unbuilt("prompt"),
      unbuilt("context_management", {"[]"}),
      unbuilt("moderation"),
      unbuilt("previous_input_messages", {"[]"}),
      unbuilt("n", {"1"}),
      unbuilt("use_beam_search", {"false"}),
      unbuilt("prompt_logprobs"),
  };
}

Fields Call::fields() {
  return own_fields() + media_fields(draft_.settings) +
         without(common_.fields(),
                 {"n", "use_beam_search", "length_penalty", "prompt_logprobs", "stream_options",
                  "return_token_ids", "return_tokens_as_token_ids"});
}

Heading Call::prepare(const Context& context, http::Exchange& exchange, const Json& body) {
  serving::Request& request = common_.request;
  common_.finish(context, exchange.request());
  check_storage(context.options);
  read_tools({tools_, "tools"}, draft_);
  read_tool_choice({tool_choice_, "tool_choice"}, draft_.settings.tool_choice);
  read_output_settings();
  if (truncates_ && !request.truncation.tokens) {
    request.truncation.tokens = serving::Truncation::kWhatFits;
  }

  Transcript history = read_history(context);
  if (!instructions_.empty()) draft_.transcript.add_text("system", std::move(instructions_));
  draft_.transcript.append(history);
  if (draft_.transcript.empty()) throw RequestError("input", "input cannot be empty.");
  try {
    draft_.prepare(context, exchange, request);
  } catch (const RequestError& fault) {
    if (!fault.field().starts_with("messages")) throw;
    throw RequestError("input", "{}", fault.what());
  }

  // An id is all that it takes to read a stored response, so no client chooses one.
  const bool stores = store_ && context.options.store_responses;
  Heading heading{.id = "resp_" + (stores ? random_id() + random_id()
                                          : common_.request_id.value_or(random_id())),
                  .prompt_tokens = static_cast<int>(request.prompts.front().size()),
                  .logprobs = request.logprobs.has_value(),
                  .reasoning_end = request.reasoning ? request.reasoning->end : "",
                  .background = background_};
  history.name_images("previous_response_id");
  if (stores) heading.history = std::move(history);
  heading.opening = opening_of(context.model_name(request.adapter.get()), heading, {&body, ""});
  return heading;
}

void Call::check_storage(const Options& options) const {
  if (!background_) return;
  if (!options.store_responses) {
    throw RequestError("background", "background needs a server that has {}.", kStoreSwitch);
  }
  if (!store_) throw RequestError("background", "background needs store to be true.");
  if (common_.stream) throw RequestError("background", "background is not supported with stream.");
}

void Call::read_output_settings() {
  serving::Request& request = common_.request;
  if (auto structure = read_format({format_, "text.format"})) {
    if (request.structure) {
      throw RequestError("text.format", "text.format and {} cannot both be given.",
                         request.structure->field);
    }
    request.structure = std::move(structure);
  }
  if (top_logprobs_ == 0 && std::ranges::count(include_, "message.output_text.logprobs") == 0)
    return;
  // No token is known to belong to the text and not to a call.
  if (!draft_.functions.empty() &&
      draft_.settings.tool_choice.mode != serving::ToolChoice::Mode::none) {
    throw RequestError(top_logprobs_ > 0 ? "top_logprobs" : "include",
                       "Logprobs are not supported while tools can be called.");
  }
  request.logprobs = top_logprobs_;
}

Transcript Call::read_history(const Context& context) {
  Transcript history;
  if (previous_id_) {
    const auto previous = context.responses->find(*previous_id_);
    if (previous == nullptr) {
      throw NotFound("previous_response_id", "{}",
                     missing_response(context.options, *previous_id_));
    }
    if (previous->running()) {
      throw RequestError("previous_response_id", "That response is still in progress.");
    }
    history = previous->transcript;
  }
  draft_.continues = read_input({input_, "input"}, history);
  return history;
}

}  // namespace quire::server::responses
