// POST /v1/embeddings, /pooling and /classify

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "server/conversation_input.h"
#include "server/errors.h"
#include "server/field_sets.h"
#include "server/pooling/call.h"
#include "server/pooling/pooling.h"
#include "server/pooling/vector_format.h"

namespace quire::server::pooling {
namespace {

using serving::kMaxPoolingInputs;
using serving::PoolingInput;

// The texts point into the body.
Kind<std::vector<PoolingInput>> inputs_kind() {
  const std::string one =
      kind::either_schema({kind::text().schema, kind::list_schema(kind::token_id().schema)});
  return {fmt::format("a string, a list of token ids, or a list of up to {} of either",
                      kMaxPoolingInputs),
          [](const Json& value) {
            const auto ids = kind::list_of(kind::token_id(), "token ids");
            std::vector<PoolingInput> inputs;
            const auto add = [&](const Json& input) {
              if (input.is_string()) {
                inputs.emplace_back(std::string_view(input.get_ref<const std::string&>()));
              } else {
                inputs.emplace_back(ids.read(input));
              }
            };
            const bool many = value.is_array() && !value.empty() && !value.front().is_number();
            many ? kind::for_each(value, kMaxPoolingInputs, add) : add(value);
            return inputs;
          },
          kind::either_schema({one, kind::list_schema(one, kMaxPoolingInputs)})};
}

enum class Endpoint { embeddings, pooling, classify };

struct VectorCall {
  Call common;
  std::vector<PoolingInput> inputs;
  ConversationInput conversation{.add_generation_prompt = false};
  std::optional<bool> add_special_tokens;
  VectorFormat format;
  std::optional<std::string> task;

  Fields input_fields() {
    return {
        field("input", inputs, inputs_kind(), "Give either this or `messages`."),
        field("add_special_tokens", add_special_tokens, kind::boolean(),
              "Add the tokenizer's own to a text. On by default for `input`, off for `messages`."),
    };
  }

  Fields vector_fields() {
    return format.fields() +
           Fields{
               field("dimensions", common.request.dimensions, kind::integer(1),
                     "Keep only the start of each vector. Needs a Matryoshka model."),
               field("task", task,
                     kind::one_of({"embed", "token_embed", "classify", "token_classify"}),
                     "Only on `/pooling`. The `token_` forms give a vector for each token."),
           };
  }

  Fields fields(Endpoint endpoint) {
    Fields all = input_fields() + common.fields() + conversation.fields();
    if (endpoint == Endpoint::classify) return all;
    all = std::move(all) + vector_fields();
    return endpoint == Endpoint::pooling ? all : without(std::move(all), {"task"});
  }

  // The inputs point into the result.
  std::shared_ptr<const Json> read(const Context& context, const ExchangePtr& exchange,
                                   Endpoint endpoint) {
    auto body = read_body(std::move(exchange->request().body), fields(endpoint));
    common.request.adapter = context.find_adapter(common.model);
    if (inputs.empty() == (conversation.chat.messages == nullptr)) {
      throw ShapeError("input", "Exactly one of input and messages is required.");
    }
    return body;
  }

  void run(const Context& context, const ExchangePtr& exchange, std::string_view id_prefix,
           std::function<void(JsonWriter&, const Result&, std::span<const float>)> write_entry) {
    const bool chats = inputs.empty();
    std::string prompt;
    if (chats) {
      conversation.finish(context.options);
      prompt = serving::render_chat(context.service, conversation.chat);
      inputs.emplace_back(prompt);
    }
    common.encoding.add_special_tokens = add_special_tokens.value_or(!chats);
    common.run(
        context, exchange,
        {.id_prefix = id_prefix,
         .input_name = chats ? "messages" : "input",
         .encode = [&] { return serving::encode_inputs(context.service, inputs, common.encoding); },
         .reply =
             [write_entry = std::move(write_entry)](const Result& result) {
               return result.list(result.outputs.size(), [&](JsonWriter& json, size_t i) {
                 write_entry(json, result, result.outputs[i].vectors);
               });
             }});
  }
};

void embed(const Context& context, const ExchangePtr& exchange) {
  VectorCall call;
  const auto body = call.read(context, exchange, Endpoint::embeddings);
  call.run(context, exchange, "embd-",
           [format = call.format](JsonWriter& json, const Result&, std::span<const float> vector) {
             json.member("object", "embedding");
             format.write(json.key("embedding"), vector);
           });
}

void pool(const Context& context, const ExchangePtr& exchange) {
  VectorCall call;
  const auto body = call.read(context, exchange, Endpoint::pooling);
  const serving::PoolingModel& model = context.service.pooling();
  const std::string_view own = model.classifies ? "classify" : "embed";
  if (call.task && !call.task->ends_with(own)) {
    throw RequestError("task", "This model's tasks are {0} and token_{0}.", own);
  }
  const bool each_token = call.task ? call.task->starts_with("token_") : model.each_token;
  call.common.request.each_token = each_token;
  call.run(context, exchange, "pooling-",
           [format = call.format, each_token](JsonWriter& json, const Result& result,
                                              std::span<const float> vectors) {
             json.member("object", "pooling");
             json.key("data");
             each_token ? format.write_rows(json, vectors, result.width)
                        : format.write(json, vectors);
           });
}

void classify(const Context& context, const ExchangePtr& exchange) {
  VectorCall call;
  const auto body = call.read(context, exchange, Endpoint::classify);
  const std::vector<std::string>& labels = context.service.pooling().labels;
  call.run(context, exchange, "classify-",
           [&labels](JsonWriter& json, const Result&, std::span<const float> shares) {
             json.member("label", labels[std::ranges::max_element(shares) - shares.begin()]);
             write_floats(json.key("probs"), shares);
             json.member("num_classes", shares.size());
           });
}

template <Endpoint kEndpoint>
std::string schema() {
  return schema_of(VectorCall().fields(kEndpoint));
}

}  // namespace

std::vector<Route> vector_routes(const serving::PoolingModel& model) {
  using enum Route::Kind;
  const Route classes{
      "/classify", "POST", json, classify, "The classes of each input", schema<Endpoint::classify>};
  const Route embeddings{"/v1/embeddings",
                         "POST",
                         json,
                         embed,
                         "An embedding for each input",
                         schema<Endpoint::embeddings>};
  return {model.classifies ? classes : embeddings,
          {"/pooling", "POST", json, pool, "The model's vector for each input, or for each token",
           schema<Endpoint::pooling>}};
}

std::string describe_inputs() { return describe(VectorCall().input_fields()); }

std::string describe_vectors() { return describe(VectorCall().vector_fields()); }

}  // namespace quire::server::pooling
