#include "hub/http_loop.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>
#include <system_error>
#include <unordered_map>

#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/environment.h"
#include "hub/transfer.h"

namespace quire::hub::http {
namespace {

using namespace std::chrono_literals;
using Clock = Loop::Clock;

constexpr long kBufferBytes = 16 << 10;  // For each transfer, of which there may be thousands.
constexpr long kMaxIdleConnections = 1 << 20;
constexpr Clock::duration kLongestWait = 1s;

// libcurl parses the bundle of certificates anew for each connection if it has a folder of them
// too. That would stall every stream for tens of milliseconds.
void parse_certificates_once(Transfer& transfer) {
  const char* bundle = nullptr;
  curl_easy_getinfo(transfer.handle(), CURLINFO_CAINFO, &bundle);
  if (bundle != nullptr && !environment("SSL_CERT_DIR"))
    transfer.set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
}

struct Call {
  Call(Request sent, Loop::Ending ending) : request(std::move(sent)), on_end(std::move(ending)) {
    transfer.set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
    transfer.set(CURLOPT_BUFFERSIZE, kBufferBytes);
    parse_certificates_once(transfer);
  }

  void end(CURLcode code) {
    Response response;
    std::string fault;
    try {
      response = transfer.finish(code);
    } catch (const Error& error) {
      fault = error.what();
    }
    on_end(response, fault);
  }

  Request request;
  Loop::Ending on_end;
  Transfer transfer{request};
};

}  // namespace

class Loop::State {
 public:
  State() : epoll_(::epoll_create1(EPOLL_CLOEXEC)) {
    if (epoll_ < 0)
      throw Error("cannot watch connections: {}", std::generic_category().message(errno));
    start_libcurl();
    multi_ = curl_multi_init();
    if (multi_ == nullptr) throw std::bad_alloc();
    curl_multi_setopt(multi_, CURLMOPT_SOCKETFUNCTION, &on_socket);
    curl_multi_setopt(multi_, CURLMOPT_SOCKETDATA, this);
    curl_multi_setopt(multi_, CURLMOPT_MAXCONNECTS, kMaxIdleConnections);
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    for (const auto& [handle, call] : calls_) curl_multi_remove_handle(multi_, handle);
    curl_multi_cleanup(multi_);
    ::close(epoll_);
  }

  void start(std::unique_ptr<Call> call) {
    CURL* handle = call->transfer.handle();
    calls_.emplace(handle, std::move(call));
    if (const CURLMcode code = curl_multi_add_handle(multi_, handle); code != CURLM_OK)
      throw Error("cannot start a request: {}", curl_multi_strerror(code));
    act(CURL_SOCKET_TIMEOUT, 0);
  }

  void poll(Clock::time_point deadline) {
    if (end_finished()) return;  // One can fail within `start`.
    const Clock::time_point now = Clock::now();
    long timer_ms = -1;
    curl_multi_timeout(multi_, &timer_ms);
    const Clock::time_point timer = now + (timer_ms < 0 ? kLongestWait : timer_ms * 1ms);
    for (const epoll_event& event : wait(std::min(deadline, timer) - now)) {
      const bool readable = (event.events & ~EPOLLOUT) != 0;  // A read finds an error too.
      const bool writable = (event.events & EPOLLOUT) != 0;
      act(event.data.fd, (readable ? CURL_CSELECT_IN : 0) | (writable ? CURL_CSELECT_OUT : 0));
    }
    if (Clock::now() >= timer) act(CURL_SOCKET_TIMEOUT, 0);
    end_finished();
  }

  size_t size() const { return calls_.size(); }

 private:
  static int on_socket(CURL* /*handle*/, curl_socket_t socket, int wanted, void* self,
                       void* /*mark*/) {
    const int epoll = static_cast<State*>(self)->epoll_;
    if (wanted == CURL_POLL_REMOVE) {
      ::epoll_ctl(epoll, EPOLL_CTL_DEL, socket, nullptr);
      return 0;
    }
    epoll_event event{.data = {.fd = socket}};
    if ((wanted & CURL_POLL_IN) != 0) event.events |= EPOLLIN;
    if ((wanted & CURL_POLL_OUT) != 0) event.events |= EPOLLOUT;
    if (::epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event) == 0) return 0;
    return ::epoll_ctl(epoll, EPOLL_CTL_MOD, socket, &event);
  }

  std::span<const epoll_event> wait(Clock::duration time) {
    // epoll counts whole milliseconds, which is too coarse to send a request on time.
    if (time > 0ms && time < 1ms) {
      pollfd any{.fd = epoll_, .events = POLLIN};
      const timespec rest{.tv_nsec = time / 1ns};
      ::ppoll(&any, 1, &rest, nullptr);
    }
    const auto whole_ms = static_cast<int>(std::max<int64_t>(time / 1ms, 0));
    const int count = ::epoll_wait(epoll_, events_.data(), events_.size(), whole_ms);
    return std::span(events_).first(std::max(count, 0));
  }

  void act(curl_socket_t socket, int ready) {
    int running = 0;
    const CURLMcode code = curl_multi_socket_action(multi_, socket, ready, &running);
    if (code != CURLM_OK) throw Error("libcurl failed: {}", curl_multi_strerror(code));
  }

  // Whether there were any.
  bool end_finished() {
    bool any = false;
    int queued = 0;
    while (const CURLMsg* message = curl_multi_info_read(multi_, &queued)) {
      const CURLcode code = message->data.result;
      const auto node = calls_.extract(message->easy_handle);
      curl_multi_remove_handle(multi_, node.key());
      node.mapped()->end(code);
      any = true;
    }
    return any;
  }

  int epoll_;
  CURLM* multi_ = nullptr;
  std::unordered_map<CURL*, std::unique_ptr<Call>> calls_;
  std::array<epoll_event, 256> events_{};
};

Loop::Loop() : state_(std::make_unique<State>()) {}

Loop::~Loop() = default;

void Loop::start(Request request, Ending on_end) {
  state_->start(std::make_unique<Call>(std::move(request), std::move(on_end)));
}

void Loop::poll(Clock::time_point deadline) { state_->poll(deadline); }

size_t Loop::open_transfers() const { return state_->size(); }

}  // namespace quire::hub::http
