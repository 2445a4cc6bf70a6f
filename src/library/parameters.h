#pragma once

// A caller's settings come as JSON objects, with the fields and the checks of the HTTP API. All
// these throw a RequestError.

#include <optional>
#include <string>
#include <string_view>

#include "serving/pooling_input.h"
#include "serving/request.h"

namespace quire::library {

struct Parameters {
  explicit Parameters(std::string_view json);

  serving::Request request;  // With no prompt.
  std::optional<int> reasoning_budget;
};

struct PoolingParameters {
  explicit PoolingParameters(std::string_view json);

  serving::PoolingRequest request;
  serving::Encoding encoding;
};

// The message, with the field that it blames if it does not name that.
std::string explain(const RequestError& fault);

}  // namespace quire::library
