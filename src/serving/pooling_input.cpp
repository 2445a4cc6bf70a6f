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

// The fault of the length that was asked for, and of no input.
class NoRoom : public RequestError {
 public:
  using RequestError::RequestError;
};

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

  // Adds the prompts of one field, by calling `encode` with each index.
  void add(const std::string& field, size_t count, const std::function<Prompt(size_t)>& encode) {
    prompts_.reserve(prompts_.size() + count);
    for (size_t i = 0; i < count && !encoding_.abandoned(); ++i) {
      try {
        const std::vector<TokenId>& tokens = prompts_.emplace_back(encode(i)).tokens;
        check_input(tokens, context_, service_.model().vocab_size);
        tokens_ += tokens.size();
      } catch (const NoRoom&) {
        throw;
      } catch (const text::TooManyTokens&) {
        throw blame_prompt(too_long(field), i, count);
      } catch (const Error& fault) {
        throw blame_prompt(RequestError(field, "{}", fault.what()), i, count);
      }
      if (tokens_ > kMaxTokens)
        throw RequestError(field, "The inputs have more than {} tokens in all.", kMaxTokens);
    }
  }

  PoolingPrompts take() { return std::move(prompts_); }

  Prompt encode(const std::vector<TokenId>& tokens) const {
    const auto length = std::ssize(tokens);
    const auto kept = std::min<int64_t>(length, encoding_.most_tokens.value_or(length));
    const auto first = tokens.begin() + (encoding_.keep == text::Keep::end ? length - kept : 0);
    return {{first, first + kept}};
  }

  Prompt encode(std::string_view given) const {
    const std::string text = cased(given);
    const auto& [specials, most, keep, abandoned] = encoding_;
    if (most) require_room(*most, tokenizer().encode("", specials).size());
    return {most ? tokenizer().encode_truncated(text, specials, *most, keep)
                 : tokenizer().encode(text, specials, limit())};
  }

  Prompt encode(std::string_view query, std::string_view document) const {
    if (service_.codec().has_given_template()) return encode(render(query, document));
    if (model_.joins_pairs) return encode(std::string(query).append(document));
    const std::string first = cased(query);
    const std::string second = cased(document);
    const auto& [specials, most, keep, abandoned] = encoding_;
    if (most) require_room(*most, tokenizer().encode_pair("", "", specials).tokens.size());
    auto [tokens, start] =
        most ? tokenizer().encode_pair_truncated(first, second, specials, *most, keep)
             : tokenizer().encode_pair(first, second, specials, limit());
    return {std::move(tokens), start ? static_cast<int>(*start) : kOneSegment};
  }

 private:
  const text::Tokenizer& tokenizer() const { return service_.codec().tokenizer_for("prompts"); }

  // Counting goes on past the context, so that a near miss is told by how much.
  size_t limit() const { return size_t{2} * context_; }

  static void require_room(int most, size_t special_tokens) {
    if (std::cmp_greater_equal(most, special_tokens)) return;
    throw NoRoom("most_tokens", "Inputs cannot be cut to fewer than their {} special tokens.",
                 special_tokens);
  }

  RequestError too_long(const std::string& field) const {
    return {field,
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
  PoolingPrompts prompts_;
  size_t tokens_ = 0;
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
  Encoder encoder(service, encoding);
  encoder.add("prompts", inputs.size(), [&](size_t i) {
    return std::visit([&](const auto& input) { return encoder.encode(input); }, inputs[i]);
  });
  return encoder.take();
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
  if (repeated_bytes(model, queries, documents.size()) > kMaxPairBytes) {
    throw RequestError("prompts", "The query, once for each document, makes more than {} MiB.",
                       kMaxPairBytes >> 20);
  }
  Encoder encoder(service, encoding);
  if (model.classifies) {
    encoder.add("prompts", documents.size(), [&](size_t i) {
      return encoder.encode(queries[i % queries.size()], documents[i]);
    });
  } else {
    encoder.add("prompts", documents.size(),
                [&](size_t i) { return encoder.encode(documents[i]); });
    encoder.add("queries", queries.size(), [&](size_t i) { return encoder.encode(queries[i]); });
  }
  return encoder.take();
}

size_t repeated_bytes(const PoolingModel& model, std::span<const std::string_view> queries,
                      size_t documents) {
  return model.classifies && queries.size() == 1 ? queries.front().size() * documents : 0;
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
