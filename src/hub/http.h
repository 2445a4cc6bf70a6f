#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace quire::hub::http {

// A fault that may pass: a broken connection, or a server that is busy.
class TransientError : public Error {
 public:
  using Error::Error;

  std::optional<std::chrono::seconds> retry_after;  // The server's own advice.
};

struct Response {
  int status = 0;
  std::map<std::string, std::string, std::less<>> headers;  // Names are in lower case.
  std::string body;

  bool succeeded() const { return status >= 200 && status < 300; }
  // Empty if it is absent.
  std::string_view header(std::string_view name) const;
};

struct Request {
  std::string url;
  std::string bearer_token;  // No redirect takes it to another host, port or scheme.
  std::vector<std::string> headers;
  std::optional<std::string> body;  // Makes it a POST.
  // The longest wait for a connection, or for the next bytes. 0 waits for ever.
  std::chrono::seconds timeout{0};
  bool proxy_for_loopback = true;
  bool verify_server = true;  // Its certificate, and its name.
  // Takes the body of a successful reply as it arrives, in place of Response::body. It may throw.
  std::function<void(const Response&, std::string_view)> receive;
  // Asked at least once a second. If it says yes, the transfer ends with an Error.
  std::function<bool()> cancelled;
};

// Follows redirects, and obeys the usual variables for proxies and certificates. Throws if no whole
// reply arrives. A reply with any status is returned.
Response send(const Request& request);

// A URL that is fit for a message: its user name and password become "***".
std::string without_credentials(std::string_view url);

// Percent-encodes all but letters, digits, "-._~" and the characters of `kept`.
std::string escape(std::string_view text, std::string_view kept = "");

}  // namespace quire::hub::http
