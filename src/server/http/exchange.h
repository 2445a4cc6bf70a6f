#pragma once

// What routes see of HTTP. The transport is behind it.

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/http/body_budget.h"

namespace quire::server::http {

using Headers = std::vector<std::pair<std::string, std::string>>;

bool equal_ignoring_case(std::string_view left, std::string_view right);

// Undoes percent-encoding. A "%" that starts no escape stands for itself.
std::string unescape(std::string_view text);

struct Request {
  std::string method;
  std::string path;   // Without the query.
  std::string query;  // As it was sent, without the "?".
  Headers headers;
  std::string body;
  std::unique_ptr<BodyBudget::Share> share;  // Reset once the body has been dealt with.
  std::string peer;
  std::string id;  // Names it in the log and in traces. A route may put its reply's id here.
  std::chrono::steady_clock::time_point arrival;  // Of the body's last byte.

  std::optional<std::string_view> header(std::string_view name) const;
  // Each value that the query gives to `name`, decoded.
  std::vector<std::string> parameters(std::string_view name) const;
};

struct Response {
  int status = 200;
  std::string body;
  std::string_view content_type = "application/json";
};

// One request and the way back to its client. Any thread may answer, and no call blocks. All that
// is sent after the answer is complete, or after the client has gone, is dropped.
class Exchange {
 public:
  // `wake` tells the transport that there is news to take.
  Exchange(Request request, std::function<void()> wake);

  Request& request() { return request_; }

  // Called before answering.
  void add_header(std::string name, std::string value);

  void respond(Response response);

  // Answers with status 200 and a body that comes in pieces. Pieces that are written earlier wait
  // for this. A client that falls too far behind is dropped.
  void start_stream(std::string_view content_type);
  void write(std::string_view piece, bool last);

  // Holds `work` until the answer has been sent or the client has gone.
  void keep(std::shared_ptr<void> work);

  bool closed() const;

  // The rest is for the transport.

  struct Head {
    int status;
    Headers headers;
    bool streams;
  };

  struct News {
    std::optional<Head> head;
    bool complete = false;
    bool dropped = false;
  };

  bool answered() const;

  // Replaces `body` with what has been written since the last call.
  News take(std::string& body);

  void close();

 private:
  void set_head(int status, std::string_view content_type, bool streams);
  void announce(std::unique_lock<std::mutex> lock);

  Request request_;
  std::function<void()> wake_;

  mutable std::mutex mutex_;
  Headers headers_;
  std::optional<Head> head_;
  std::string pending_;
  std::shared_ptr<void> work_;
  bool answered_ = false;
  bool complete_ = false;
  bool closed_ = false;
  bool announced_ = false;
};

// Called on the transport's one thread, so no call may take long.
class Handler {
 public:
  virtual ~Handler() = default;

  // Sees a request before its body. If this answers, the body is never read.
  virtual void screen(Exchange& exchange) = 0;

  // The most bytes of body for a request that has passed the screen.
  virtual size_t body_limit(const Request& request) const = 0;

  // Answers, now or later.
  virtual void handle(const std::shared_ptr<Exchange>& exchange) = 0;

  // Answers a request that the transport cannot read. It may not have been screened.
  virtual void reject(Exchange& exchange, int status, std::string_view reason) = 0;

  virtual void note_answer(const Request& request, int status) = 0;

  // The answer has been sent, or the client has gone.
  virtual void note_end(Exchange& exchange) = 0;
};

}  // namespace quire::server::http
