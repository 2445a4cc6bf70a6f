#pragma once

#include <optional>
#include <string>

#include "server/fields.h"
#include "server/routes.h"
#include "serving/request.h"

namespace quire::server::openai {

inline constexpr int kMaxSaltBytes = 1024;

// The values of truncate_prompt_tokens.
Kind<int> truncation_length();

struct StreamOptions {
  bool include_usage = false;
  bool continuous_usage = false;
};

// What completions and chat completions both ask.
struct Call {
  std::string model;
  serving::Request request;
  int best_of = 1;
  bool stream = false;
  std::optional<StreamOptions> stream_options;
  std::optional<std::string> request_id;
  bool return_token_ids = false;
  std::optional<bool> label_tokens_by_id;

  Fields fields();

  // Checks what no field can check alone, and takes what the request's head has to add.
  void finish(const Context& context, const http::Request& http_request);
};

}  // namespace quire::server::openai
