#include "server/http/framing.h"

#include <array>
#include <ctime>

#include <fmt/core.h>

namespace quire::server::http {
namespace {

std::string http_date() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&now, &parts));
  return text.data();
}

}  // namespace

Framing::Frame Framing::frame(const Exchange::News& news, std::string_view body) {
  Frame frame{.before = news.head ? head(*news.head, body.size()) : ""};
  if (terms_.head_only) return frame;
  frame.body = body;
  if (!chunked_) return frame;
  if (!body.empty()) {
    frame.before += fmt::format("{:x}\r\n", body.size());
    frame.after = news.complete ? "\r\n0\r\n\r\n" : "\r\n";
  } else if (news.complete) {
    frame.after = "0\r\n\r\n";
  }
  return frame;
}

std::string Framing::head(const Exchange::Head& head, size_t body_size) {
  std::string text = fmt::format("HTTP/1.1 {} {}\r\nDate: {}\r\nServer: quire\r\n", head.status,
                                 reason_phrase(head.status), http_date());
  for (const auto& [name, value] : head.headers) text += fmt::format("{}: {}\r\n", name, value);
  if (!head.streams) {
    text += fmt::format("Content-Length: {}\r\n", body_size);
  } else if (terms_.http_1_0) {
    terms_.keep_alive = false;  // It has no chunks, so only closing can end the body.
  } else {
    chunked_ = true;
    text += "Transfer-Encoding: chunked\r\n";
  }
  if (!terms_.keep_alive) {
    text += "Connection: close\r\n";
  } else if (terms_.http_1_0) {
    text += "Connection: keep-alive\r\n";
  }
  return text + "\r\n";
}

}  // namespace quire::server::http
