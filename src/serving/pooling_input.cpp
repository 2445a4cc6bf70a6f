#include "serving/pooling_input.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "serving/chat.h"
#include "serving/planner.h"
#include "serving/text_codec.h"
#include "text/tokenizer/unicode.h"

namespace quire::serving {
namespace {

using Prompt = PoolingRequest::Prompt;

// A small request can ask for much, since each document gets its own copy of the query.
constexpr size_t kMaxTokens = size_t{1} << 24;
constexpr size_t kMaxPairBytes = size_t{64} << 20;

class Encoder {
 public:
  Encoder(const Service& service, const Encoding& encoding)
      : service_(service),
        model_(service.pooling()),
        context_(service.model().context()),
        encoding_(encoding) {
    if (encoding_.most_tokens == Truncation::kWhatFits) encoding_.most_tokens = context_;
    if (encoding_.most_tokens > context_) {
      throw RequestError("most_tokens", "Inputs cannot be cut to more than the context, {} tokens.",
                         context_);
    }
  }

  // Calls `encode` with each index.
  PoolingPrompts each(size_t count, const std::function<Prompt(size_t)>& encode) const {
    PoolingPrompts prompts;
    prompts.reserve(count);
    for (size_t i = 0, tokens = 0; i < count; ++i) {
      try {
        tokens += prompts.emplace_back(encode(i)).tokens.size();
      } catch (const text::TooManyTokens&) {
        throw blame_prompt(too_long(), i, count);
      } catch (const Error& fault) {
        throw blame_prompt(RequestError("prompts", "{}", fault.what()), i, count);
      }
      if (tokens > kMaxTokens)
        throw RequestError("prompts", "The inputs have more than {} tokens in all.", kMaxTokens);
    }
    return prompts;
  }

  Prompt encode(const std::vector<TokenId>& tokens) const {
    const auto length = std::ssize(tokens);
    const auto kept = std::min<int64_t>(length, encoding_.most_tokens.value_or(length));
    const auto first = tokens.begin() + (encoding_.keep == text::Keep::end ? length - kept : 0);
    return {{first, first + kept}};
  }

  Prompt encode(std::string_view given) const {
    const std::string text = cased(given);
    const auto& [specials, most, keep] = encoding_;
    return {most ? tokenizer().encode_truncated(text, specials, *most, keep)
                 : tokenizer().encode(text, specials, limit())};
  }

  Prompt encode(std::string_view query, std::string_view document) const {
    if (service_.codec().has_given_template()) return encode(render(query, document));
    if (model_.joins_pairs) return encode(std::string(query).append(document));
    const std::string first = cased(query);
    const std::string second = cased(document);
    const auto& [specials, most, keep] = encoding_;
    auto [tokens, start] =
        most ? tokenizer().encode_pair_truncated(first, second, specials, *most, keep)
             : tokenizer().encode_pair(first, second, specials, limit());
    return {std::move(tokens), start ? static_cast<int>(*start) : kOneSegment};
  }

 private:
  const text::Tokenizer& tokenizer() const { return service_.codec().tokenizer_for("prompts"); }

  // Counting goes on past the context, so that a near miss is told by how much.
  size_t limit() const { return size_t{2} * context_; }

  RequestError too_long() const {
    return {"prompts",
            "This model's maximum context length is {} tokens. However, the input has more than {} "
            "tokens. Please shorten it, or set truncate_prompt_tokens.",
            context_, limit()};
  }

  // The tokenizer refuses what is not UTF-8.
  std::string cased(std::string_view text) const {
    return model_.lower_case && utf8::is_valid(text) ? text::tokenizer::lowercase(text)
                                                     : std::string(text);
  }

  std::string render(std::string_view query, std::string_view document) const {
    const Json messages = Json::array(
        {{{"role", "query"}, {"content", query}}, {{"role", "document"}, {"content", document}}});
    return render_chat(service_, {.messages = &messages, .turn = {.add_generation_prompt = false}});
  }

  const Service& service_;
  const PoolingModel& model_;
  int context_;
  Encoding encoding_;
};

float cosine(std::span<const float> left, std::span<const float> right) {
  double product = 0;
  double left_square = 0;
  double right_square = 0;
  for (size_t i = 0; i < left.size(); ++i) {
    product += double{left[i]} * right[i];
    left_square += double{left[i]} * left[i];
    right_square += double{right[i]} * right[i];
  }
  return static_cast<float>(product / std::max(std::sqrt(left_square * right_square), 1e-24));
}

}  // namespace

PoolingPrompts encode_inputs(const Service& service, std::span<const PoolingInput> inputs,
                             const Encoding& encoding) {
  const Encoder encoder(service, encoding);
  return encoder.each(inputs.size(), [&](size_t i) {
    return std::visit([&](const auto& input) { return encoder.encode(input); }, inputs[i]);
  });
}

PoolingPrompts encode_pairs(const Service& service, std::span<const std::string_view> queries,
                            std::span<const std::string_view> documents, const Encoding& encoding) {
  const PoolingModel& model = service.pooling();
  if (!model.scores_pairs()) {
    throw RequestError("", "Scoring needs a model with one class, and this has {}.", model.width);
  }
  if (documents.empty() || (queries.size() != 1 && queries.size() != documents.size())) {
    throw RequestError("prompts",
                       "There are {} queries for {} documents. Give at least one document, and one "
                       "query in all or one for each.",
                       queries.size(), documents.size());
  }
  const Encoder encoder(service, encoding);
  if (!model.classifies) {
    return encoder.each(documents.size() + queries.size(), [&](size_t i) {
      return encoder.encode(i < documents.size() ? documents[i] : queries[i - documents.size()]);
    });
  }
  if (queries.size() == 1 && queries.front().size() * documents.size() > kMaxPairBytes) {
    throw RequestError("prompts", "The query, once for each document, makes more than {} MiB.",
                       kMaxPairBytes >> 20);
  }
  return encoder.each(documents.size(), [&](size_t i) {
    return encoder.encode(queries[i % queries.size()], documents[i]);
  });
}

std::vector<float> scores_of(std::span<const Output> outputs, size_t documents) {
  const std::span queries = outputs.subspan(documents);
  std::vector<float> scores(documents);
  for (size_t i = 0; i < documents; ++i) {
    const std::vector<float>& own = outputs[i].vectors;
    scores[i] = queries.empty() ? own.front() : cosine(own, queries[i % queries.size()].vectors);
  }
  return scores;
}

}  // namespace quire::serving
