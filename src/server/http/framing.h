#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "server/http/exchange.h"

namespace quire::server::http {

// "Not Found" for 404.
std::string_view reason_phrase(int status);

// What goes on the wire around the pieces of one response's body.
class Framing {
 public:
  // What the request asked for.
  struct Terms {
    bool http_1_0 = false;
    bool keep_alive = false;
    bool head_only = false;
  };

  struct Frame {
    std::string before;
    std::string_view body;
    std::string_view after;
  };

  explicit Framing(Terms terms) : terms_(terms) {}

  Frame frame(const Exchange::News& news, std::string_view body);

  // Whether the connection can carry another request afterwards.
  bool keeps_alive() const { return terms_.keep_alive; }

 private:
  std::string head(const Exchange::Head& head, size_t body_size);

  Terms terms_;
  bool chunked_ = false;
};

}  // namespace quire::server::http
