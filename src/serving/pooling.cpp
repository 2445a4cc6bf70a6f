#include "serving/pooling.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include <fmt/format.h>

#include "base/error.h"
#include "serving/planner.h"

namespace quire::serving {
namespace {

using Last = PoolingModel::Activation;

// A request's vectors stay in memory until the last is there.
constexpr size_t kMaxValues = size_t{1} << 25;

void divide(std::span<float> values, double divisor) {
  for (float& value : values) value = static_cast<float>(value / divisor);
}

void activate(Last activation, std::span<float> values) {
  double sum = 0;
  switch (activation) {
    case Last::none:
      break;
    case Last::unit_length:
      for (const double value : values) sum += value * value;
      divide(values, std::max(std::sqrt(sum), 1e-12));
      break;
    case Last::softmax: {
      const float top = std::ranges::max(values);
      for (float& value : values) {
        value = std::exp(value - top);
        sum += value;
      }
      divide(values, sum);
      break;
    }
    case Last::sigmoid:
      for (float& value : values) value = 1 / (1 + std::exp(-value));
      break;
  }
}

}  // namespace

void check_input(std::span<const TokenId> tokens, int context, int vocab_size) {
  if (tokens.empty()) throw RequestError("prompts", "The input cannot be empty.");
  check_tokens(tokens, vocab_size, "prompts");
  if (std::ssize(tokens) <= context) return;
  throw RequestError("prompts",
                     "This model's maximum context length is {} tokens. However, the input has {} "
                     "tokens. Please shorten it, or set truncate_prompt_tokens.",
                     context, tokens.size());
}

void check_dimensions(const PoolingModel& model, int dimensions) {
  if (model.classifies) throw RequestError("dimensions", "A classifier takes no dimensions.");
  if (!model.matryoshka) {
    throw RequestError("dimensions",
                       "This model does not support Matryoshka embeddings, so other dimensions "
                       "would give poor results. If it was trained for them, start the server with "
                       "--hf-overrides.is_matryoshka true.");
  }
  const std::vector<int>& allowed = model.matryoshka_dimensions;
  if (!allowed.empty() && std::ranges::count(allowed, dimensions) == 0) {
    throw RequestError("dimensions", "This model supports only these dimensions: {}.",
                       fmt::format("{}", fmt::join(allowed, ", ")));
  }
  if (dimensions < 1 || dimensions > model.width) {
    throw RequestError("dimensions", "This model has from 1 to {} dimensions.", model.width);
  }
}

void check_finite(std::span<const float> vectors, DType dtype) {
  if (std::ranges::all_of(vectors, [](float value) { return std::isfinite(value); })) return;
  throw Error("The model gave a number that is not finite. Try another --dtype than {}.",
              name_of(dtype));
}

VectorFinisher::VectorFinisher(const PoolingModel& model, const PoolingRequest& request)
    : model_(&model),
      width_(vector_width(model, request)),
      activation_(request.activates.value_or(model.activates) ? model.activation : Last::none) {
  if (request.dimensions) check_dimensions(model, *request.dimensions);
}

void VectorFinisher::finish(std::vector<float>& vectors) const {
  const size_t stride = model_->subtracts ? 2 : model_->width;
  const size_t count = vectors.size() / stride;
  for (size_t i = 0; i < count; ++i) {
    const std::span<const float> from = std::span(vectors).subspan(i * stride, stride);
    const std::span<float> to = std::span(vectors).subspan(i * width_, width_);
    for (size_t j = 0; j < to.size(); ++j) {
      const float value = model_->subtracts ? from[1] - from[0] : from[j];
      to[j] = (value - model_->logit_mean) / model_->logit_sigma;
    }
    activate(activation_, to);
  }
  vectors.resize(count * width_);
}

std::vector<engine::Request> plan_sequences(PoolingRequest request, const PoolingModel& model,
                                            int context, int vocab_size) {
  const size_t count = request.prompts.size();
  if (count == 0 || count > kMaxPoolingInputs) {
    throw RequestError("prompts", "The request has {} inputs; it must have from 1 to {}.", count,
                       kMaxPoolingInputs);
  }
  std::vector<engine::Request> sequences;
  sequences.reserve(count);
  size_t values = 0;
  for (auto& [tokens, second_segment] : request.prompts) {
    try {
      check_input(tokens, context, vocab_size);
    } catch (const RequestError& fault) {
      throw blame_prompt(fault, sequences.size(), count);
    }
    values += (request.each_token ? tokens.size() : 1) * model.width;
    sequences.push_back(
        {.prompt = std::move(tokens),
         .max_tokens = 0,
         .priority = request.priority,
         .cache_salt = request.cache_salt,
         .adapter = request.adapter,
         .vectors = request.each_token ? engine::Vectors::each_token : engine::Vectors::one,
         .second_segment = second_segment});
  }
  if (values > kMaxValues) {
    throw RequestError("prompts", "The request's vectors have {} numbers in all; the limit is {}.",
                       values, kMaxValues);
  }
  return sequences;
}

}  // namespace quire::serving
