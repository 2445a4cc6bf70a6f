#include "server/http/exchange.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <ranges>

namespace quire::server::http {
namespace {

// Of a stream, beyond what the socket holds.
constexpr size_t kMaxBacklog = size_t{32} << 20;

}  // namespace

bool equal_ignoring_case(std::string_view left, std::string_view right) {
  return std::ranges::equal(left, right, [](unsigned char a, unsigned char b) {
    return std::tolower(a) == std::tolower(b);
  });
}

std::string unescape(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    if (byte == '%' && i + 2 < text.size()) {
      const char* digits = text.data() + i + 1;
      unsigned char escaped = 0;
      if (std::from_chars(digits, digits + 2, escaped, 16).ptr == digits + 2) {
        byte = escaped;
        i += 2;
      }
    }
    plain += static_cast<char>(byte);
  }
  return plain;
}

std::optional<std::string_view> Request::header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (equal_ignoring_case(key, name)) return value;
  }
  return std::nullopt;
}

std::vector<std::string> Request::parameters(std::string_view name) const {
  std::vector<std::string> values;
  for (const auto part : std::views::split(query, '&')) {
    std::string pair(part.begin(), part.end());
    std::ranges::replace(pair, '+', ' ');
    const size_t equals = pair.find('=');
    if (unescape(pair.substr(0, equals)) != name) continue;
    values.push_back(equals == std::string::npos ? "" : unescape(pair.substr(equals + 1)));
  }
  return values;
}

Exchange::Exchange(Request request, std::function<void()> wake)
    : request_(std::move(request)), wake_(std::move(wake)) {}

void Exchange::add_header(std::string name, std::string value) {
  const std::scoped_lock lock(mutex_);
  headers_.emplace_back(std::move(name), std::move(value));
}

void Exchange::respond(Response response) {
  std::unique_lock lock(mutex_);
  if (answered_ || closed_) return;
  set_head(response.status, response.content_type, false);
  pending_ = std::move(response.body);
  complete_ = true;
  announce(std::move(lock));
}

void Exchange::start_stream(std::string_view content_type) {
  std::unique_lock lock(mutex_);
  if (answered_ || closed_) return;
  set_head(200, content_type, true);
  announce(std::move(lock));
}

void Exchange::write(std::string_view piece, bool last) {
  std::unique_lock lock(mutex_);
  if (complete_ || closed_) return;
  if (pending_.size() > kMaxBacklog) {
    lock.unlock();
    close();
    wake_();
    return;
  }
  pending_ += piece;
  complete_ = last;
  announce(std::move(lock));
}

void Exchange::keep(std::shared_ptr<void> work) {
  const std::scoped_lock lock(mutex_);
  if (!closed_) work_ = std::move(work);
}

bool Exchange::closed() const {
  const std::scoped_lock lock(mutex_);
  return closed_;
}

bool Exchange::answered() const {
  const std::scoped_lock lock(mutex_);
  return answered_;
}

Exchange::News Exchange::take(std::string& body) {
  body.clear();
  const std::scoped_lock lock(mutex_);
  announced_ = false;
  if (!answered_ || closed_) return {.dropped = closed_};
  body.swap(pending_);
  return {.head = std::exchange(head_, std::nullopt), .complete = complete_};
}

void Exchange::close() {
  std::shared_ptr<void> work;  // Both are destroyed once the lock is released.
  std::string unsent;
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  work.swap(work_);
  unsent.swap(pending_);
}

void Exchange::set_head(int status, std::string_view content_type, bool streams) {
  if (!content_type.empty()) headers_.emplace_back("Content-Type", content_type);
  head_ = {status, std::move(headers_), streams};
  answered_ = true;
}

// However much is written before the transport takes it, the transport is woken once.
void Exchange::announce(std::unique_lock<std::mutex> lock) {
  if (std::exchange(announced_, true)) return;
  lock.unlock();
  wake_();
}

}  // namespace quire::server::http
