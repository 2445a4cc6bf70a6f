// POST /score and /rerank

#include <algorithm>
#include <numeric>
#include <utility>

#include <nlohmann/json.hpp>

#include "server/errors.h"
#include "server/pooling/call.h"
#include "server/pooling/pooling.h"
#include "server/workers.h"

namespace quire::server::pooling {
namespace {

// The texts of a field, which point into the body.
struct Texts {
  std::string_view name;
  std::vector<std::string_view> all;
};

// A field that is one of several names for `target`.
Field texts_field(std::string_view name, Texts& target, std::string_view meaning,
                  int most = serving::kMaxPoolingInputs) {
  const std::string one = kind::text().schema;
  Kind<Texts> texts{most == 1 ? "a string" : fmt::format("a string or a list of up to {}", most),
                    [name, most, &target](const Json& value) {
                      if (!target.name.empty())
                        throw RequestError(std::string(name), "Give only one of {} and {}.",
                                           target.name, name);
                      Texts result{name};
                      const auto add = [&](const Json& text) {
                        kind::expect_type(text.is_string(), text);
                        result.all.emplace_back(text.get_ref<const std::string&>());
                      };
                      value.is_array() && most > 1 ? kind::for_each(value, most, add) : add(value);
                      return result;
                    },
                    most == 1 ? one : kind::either_schema({one, kind::list_schema(one, most)})};
  return field(name, target, std::move(texts), meaning);
}

struct PairCall {
  Call common;
  Texts queries;
  Texts documents;
  int top_n = 0;
  std::shared_ptr<http::BodyBudget::Share> share;

  Fields score_fields() {
    constexpr std::string_view kQueries = "Another name of `queries`.";
    constexpr std::string_view kDocuments = "Another name of `documents`.";
    return Fields{
               texts_field("queries", queries, "One for all documents, or one for each."),
               texts_field("documents", documents, "Each gets a score."),
               texts_field("text_1", queries, kQueries),
               texts_field("text_2", documents, kDocuments),
               texts_field("data_1", queries, kQueries),
               texts_field("data_2", documents, kDocuments),
               texts_field("items", documents, kDocuments),
           } +
           unbuilt_fields();
  }

  Fields rerank_fields() {
    return Fields{
               required(texts_field("query", queries, "What the documents are ranked for.", 1)),
               required(texts_field("documents", documents, "Each gets a score.")),
               field("top_n", top_n, kind::integer(0), "Give only the best. 0 gives all."),
           } +
           unbuilt_fields();
  }

  static Fields unbuilt_fields() {
    return {unbuilt("max_tokens_per_query", {"0"}), unbuilt("max_tokens_per_doc", {"0"}),
            unbuilt("instruction"), unbuilt("chat_template_kwargs", {"{}"})};
  }

  void run(const Context& context, const ExchangePtr& exchange,
           std::function<std::string(const Result&)> reply) {
    common.request.adapter = context.find_adapter(common.model);
    if (queries.name.empty()) throw ShapeError("queries", "queries is required.");
    if (documents.name.empty()) throw ShapeError("documents", "documents is required.");
    const auto encode = [&] {
      return serving::encode_pairs(context.service, queries.all, documents.all, common.encoding);
    };
    common.run(context, exchange,
               {"score-", std::string(documents.name), encode, std::move(reply),
                std::string(queries.name)});
  }
};

void score(const Context& context, const ExchangePtr& exchange, PairCall& call) {
  call.run(context, exchange, [count = call.documents.all.size()](const Result& result) {
    const std::vector<float> scores = serving::scores_of(result.outputs, count);
    return result.list(count, [&](JsonWriter& json, size_t i) {
      json.member("object", "score");
      json.member("score", scores[i]);
    });
  });
}

std::string ranking(const Result& result, std::span<const std::string> documents, size_t top_n) {
  const std::vector<float> scores = serving::scores_of(result.outputs, documents.size());
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(-scores[i], i); });
  if (top_n > 0 && top_n < order.size()) order.resize(top_n);
  return json_object([&](JsonWriter& json) {
    json.member("id", result.id);
    json.member("model", result.model);
    json.key("usage").object([&] {
      json.member("prompt_tokens", result.prompt_tokens);
      json.member("total_tokens", result.prompt_tokens);
    });
    json.key("results").array([&] {
      for (const size_t i : order) {
        json.object([&] {
          json.member("index", i);
          json.key("document").object([&] {
            json.member("text", documents[i]);
            json.member("multi_modal", nullptr);
          });
          json.member("relevance_score", scores[i]);
        });
      }
    });
  });
}

void rerank(const Context& context, const ExchangePtr& exchange, PairCall& call) {
  auto documents = std::make_shared<const std::vector<std::string>>(call.documents.all.begin(),
                                                                    call.documents.all.end());
  // The texts wait for the reply, so they keep the body's share of memory.
  call.run(context, exchange,
           [documents = std::move(documents), top_n = call.top_n, share = call.share](
               const Result& result) { return ranking(result, *documents, top_n); });
}

// A small body whose query is repeated for many documents is as much work as a large one, so it
// moves to their workers. It waits there unparsed, which is how its share of memory counts it.
template <auto kFields, auto kAnswer>
void take_pairs(const Context& context, const ExchangePtr& exchange) {
  std::string text = std::move(exchange->request().body);
  const bool may_move = context.operations != nullptr && text.size() <= http::kSmallBodyBytes;
  std::string copy = may_move ? text : std::string();
  PairCall call{.share = std::move(exchange->request().share)};
  const auto body = read_body(std::move(text), (call.*kFields)() + call.common.fields());
  const size_t repeated = serving::repeated_bytes(context.service.pooling(), call.queries.all,
                                                  call.documents.all.size());
  if (!may_move || copy.size() + repeated <= http::kSmallBodyBytes)
    return kAnswer(context, exchange, call);

  context.lanes.large_bodies.run([&context, exchange, copy = std::move(copy), share = call.share] {
    if (exchange->closed()) return;
    answer_or_refuse(*exchange, [&] {
      PairCall again{.share = share};
      const auto parsed = read_body(copy, (again.*kFields)() + again.common.fields());
      kAnswer(context, exchange, again);
    });
  });
}

std::string score_schema() {
  PairCall call;
  return schema_of(call.score_fields() + call.common.fields());
}

std::string rerank_schema() {
  PairCall call;
  return schema_of(call.rerank_fields() + call.common.fields());
}

}  // namespace

std::vector<Route> score_routes() {
  std::vector<Route> routes;
  for (const char* path : {"/score", "/v1/score"}) {
    routes.push_back({path, "POST", Route::Kind::json, take_pairs<&PairCall::score_fields, score>,
                      "A score for each pair of texts", score_schema});
  }
  for (const char* path : {"/rerank", "/v1/rerank", "/v2/rerank"}) {
    routes.push_back({path, "POST", Route::Kind::json, take_pairs<&PairCall::rerank_fields, rerank>,
                      "Documents in the order of their scores for a query", rerank_schema});
  }
  return routes;
}

std::string describe_score() { return describe(PairCall().score_fields()); }

std::string describe_rerank() { return describe(PairCall().rerank_fields()); }

}  // namespace quire::server::pooling
