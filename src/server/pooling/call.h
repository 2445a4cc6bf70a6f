#pragma once

// What every request for vectors or scores asks, and its way through the service.

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "server/fields.h"
#include "server/json_writer.h"
#include "server/routes.h"
#include "serving/pooling_input.h"

namespace quire::server::pooling {

// All that a reply is written from. Every number in the outputs is finite.
struct Result {
  std::string id;
  std::string_view model;
  int64_t prompt_tokens = 0;
  int width = 0;  // Of a vector.
  std::span<const serving::Output> outputs;

  // OpenAI's list of `count` entries. `write_entry` writes the members that follow `index`.
  std::string list(size_t count, const std::function<void(JsonWriter&, size_t)>& write_entry) const;
};

struct Call {
  std::string model;
  serving::Encoding encoding;
  serving::PoolingRequest request;
  std::optional<std::string> request_id;

  Fields fields();

  struct Steps {
    std::string_view id_prefix;
    std::string input_name;  // The field that a bad prompt is blamed on.
    std::function<serving::PoolingPrompts()> encode;
    std::function<std::string(const Result&)> reply;  // Called later, on a worker.
    std::string query_name;                           // The field that a bad query is blamed on.
  };

  // Pools, and answers the exchange.
  void run(const Context& context, const ExchangePtr& exchange, Steps steps);
};

}  // namespace quire::server::pooling
