#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "server/http/exchange.h"

namespace quire::server {

// The body is not JSON, or a field is missing or of the wrong type.
class ShapeError : public RequestError {
 public:
  using RequestError::RequestError;
};

// The request names something that is not here.
class NotFound : public RequestError {
 public:
  using RequestError::RequestError;
};

class UnknownModel : public NotFound {
 public:
  using NotFound::NotFound;
};

struct Problem {
  int status;
  std::string_view type;
  std::string message;
  std::optional<std::string> param;

  // Of HTTP itself, such as an unknown path.
  static Problem plain(int status, std::string_view message);
  static Problem internal(std::string_view message);

  std::string json() const;
  http::Response response() const { return {status, json()}; }
};

// Answers with the problem, in the words of the request's protocol.
void refuse(http::Exchange& exchange, const Problem& problem);

// Runs `answer`, and turns whatever it throws into the response.
void answer_or_refuse(http::Exchange& exchange, const std::function<void()>& answer);

}  // namespace quire::server
