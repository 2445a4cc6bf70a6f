#pragma once

// A request for vectors: its way to the engine, and what becomes of the engine's results.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "engine/request.h"
#include "serving/pooling_model.h"
#include "serving/request.h"

namespace quire::serving {

// Of one request.
inline constexpr int kMaxPoolingInputs = 16384;

// What is unset takes the model's default. pooling_input.h makes the prompts of text.
struct PoolingRequest {
  struct Prompt {
    std::vector<TokenId> tokens;
    int second_segment = kOneSegment;  // Where the second text of a pair starts.
  };

  std::vector<Prompt> prompts;
  bool each_token = false;  // Otherwise there is one vector for each prompt.
  std::optional<bool> activates;
  std::optional<int> dimensions;

  int64_t priority = 0;
  std::string cache_salt;
  std::shared_ptr<const Adapter> adapter;
  std::optional<int> replica;  // Unset: the one that should answer soonest.
  Clock::time_point arrival = Clock::now();
};

// Of each vector that the request gets.
inline int vector_width(const PoolingModel& model, const PoolingRequest& request) {
  return request.dimensions.value_or(model.dimensions.value_or(model.width));
}

// Both throw a RequestError.
void check_dimensions(const PoolingModel& model, int dimensions);
void check_input(std::span<const TokenId> tokens, int context, int vocab_size);

// Throws an Error if the model, which runs in `dtype`, has overflowed.
void check_finite(std::span<const float> vectors, DType dtype);

// Turns the vectors of the engine into those that a request asks for.
class VectorFinisher {
 public:
  // `model` outlives it. Throws a RequestError.
  VectorFinisher(const PoolingModel& model, const PoolingRequest& request);

  void finish(std::vector<float>& vectors) const;

 private:
  const PoolingModel* model_;
  int width_;
  PoolingModel::Activation activation_;
};

// One sequence for each prompt, as yet without an id. Throws a RequestError.
std::vector<engine::Request> plan_sequences(PoolingRequest request, const PoolingModel& model,
                                            int context, int vocab_size);

}  // namespace quire::serving
