#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/routes.h"
#include "serving/output.h"

namespace quire::server::responses {

// The logprobs of a turn's text: neither of the reasoning before it, nor of the token that ends it.
class TextLogprobs {
 public:
  // `reasoning_end` is the marker, or empty if the model does not reason.
  TextLogprobs(const Context& context, std::string reasoning_end);

  void add(const serving::Output& output);

  // JSON lists: of all entries, and of those that the last call did not give.
  std::string all() const;
  std::string take_new();

 private:
  std::span<const serving::ScoredToken> after_reasoning(std::string_view first_text) const;
  void write(std::span<const serving::ScoredToken> tokens);

  const Context& context_;
  std::string reasoning_end_;
  bool in_text_ = false;
  std::vector<serving::ScoredToken> held_;  // Until the text begins.
  std::string entries_;                     // Each has a comma before it.
  size_t taken_ = 0;
};

}  // namespace quire::server::responses
