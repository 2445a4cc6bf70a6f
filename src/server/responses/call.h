#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/chat_draft.h"
#include "server/openai/call.h"
#include "server/responses/reply.h"

namespace quire::server::responses {

// A request for a response. It points into the request's body.
class Call {
 public:
  Fields own_fields();
  Fields fields();  // With those that completions have too.

  // Called once, after the fields have been read. Throws a RequestError.
  Heading prepare(const Context& context, http::Exchange& exchange, const Json& body);

  serving::Request take_request() { return std::move(common_.request); }

 private:
  void check_storage(const Options& options) const;
  void read_output_settings();
  Transcript read_history(const Context& context);

  openai::Call common_;
  ChatDraft draft_;
  const Json* input_ = nullptr;
  const Json* tools_ = nullptr;
  const Json* tool_choice_ = nullptr;
  const Json* format_ = nullptr;
  const Json* metadata_ = nullptr;
  std::string instructions_;
  std::optional<std::string> previous_id_;
  std::vector<std::string> include_;
  int top_logprobs_ = 0;
  bool truncates_ = false;
  bool store_ = true;
  bool background_ = false;
};

// Why there is no response with this id.
std::string missing_response(const Options& options, std::string_view id);

}  // namespace quire::server::responses
