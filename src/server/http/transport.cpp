// The only file that sees Asio and Beast, which are slow to compile.

#include "server/http/transport.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <boost/asio/awaitable.hpp>
#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/buffers_suffix.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/string_body.hpp>
#include <fcntl.h>

#include "base/error.h"
#include "base/log.h"
#include "server/http/framing.h"
#include "server/http/switchboard.h"

namespace quire::server::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using asio::awaitable;
using asio::use_awaitable;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using Protocol = asio::generic::stream_protocol;
using Socket = Protocol::socket;
using Acceptor = asio::basic_socket_acceptor<Protocol>;
using Parser = beast::http::request_parser<beast::http::string_body>;
using namespace std::chrono_literals;

constexpr size_t kMaxHeadBytes = size_t{64} << 10;
constexpr size_t kReadBytes = size_t{16} << 10;

constexpr std::string_view kHeartbeat = ": keep-alive\n\n";

constexpr int kAcceptBatch = 256;

constexpr auto kLingerTime = 5s;
constexpr auto kAcceptPause = 50ms;
constexpr auto kWarningPause = 60s;

Request head_of(const Parser::value_type& message) {
  const std::string_view target(message.target().data(), message.target().size());
  Request request{.method = std::string(message.method_string()),
                  .path = std::string(target.substr(0, target.find('?')))};
  if (request.path.size() < target.size()) request.query = target.substr(request.path.size() + 1);
  for (const auto& field : message) {
    request.headers.emplace_back(std::string(field.name_string()), std::string(field.value()));
  }
  return request;
}

// What all connections share.
struct Shared {
  Handler& handler;
  Timeouts timeouts;
  const TlsContext* tls;
  Switchboard board;
  BodyBudget budget;
};

std::string in_units(size_t bytes) {
  return bytes >> 20 > 0 ? fmt::format("{} MiB", bytes >> 20) : fmt::format("{} KiB", bytes >> 10);
}

void refuse(Exchange& exchange, const error_code& fault, Handler& handler) {
  const auto answer = [&](int status, const std::string& reason) {
    handler.reject(exchange, status, reason);
  };
  if (fault == beast::http::error::body_limit) {
    answer(413,
           fmt::format("The body exceeds {}.", in_units(handler.body_limit(exchange.request()))));
  } else if (fault == beast::http::error::header_limit) {
    answer(431, fmt::format("The headers exceed {}.", in_units(kMaxHeadBytes)));
  } else if (fault == asio::error::no_buffer_space) {
    exchange.add_header("Retry-After", "1");
    answer(503, "Too many bytes of other requests are waiting to be read.");
  } else {
    answer(400, fmt::format("The request is not valid HTTP: {}.", fault.message()));
  }
}

// A fault of the socket, such as a client that has gone, ends the coroutine with an exception.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, Shared& shared)
      : socket_(std::move(socket)),
        shared_(shared),
        peer_(greet(socket_.native_handle())),
        watchdog_(socket_.get_executor(), Clock::time_point::max()),
        doorbell_(socket_.get_executor(), Clock::time_point::max()) {}

  ~Connection() {
    if (exchange_) end_exchange();
  }

  static awaitable<void> run(std::shared_ptr<Connection> self) {
    if (self->shared_.tls != nullptr) co_await self->start_tls();
    for (bool reusable = true; reusable;) {
      co_await self->await_request();
      Framing framing(co_await self->read_request());
      co_await self->send_answer(framing);
      reusable = framing.keeps_alive();
    }
    co_await self->linger();
  }

 private:
  std::string_view buffered() const {
    return {static_cast<const char*>(buffer_.data().data()), buffer_.size()};
  }

  using TlsCall = std::function<TlsSession::Progress()>;

  awaitable<size_t> complete_tls(const TlsCall& call) {
    using Need = TlsSession::Progress::Need;
    TlsSession::Progress progress = call();
    // A client that is always ready must not keep the thread from the others.
    if (progress.need == Need::nothing) co_await asio::post(socket_.get_executor(), use_awaitable);
    for (; progress.need != Need::nothing; progress = call()) {
      co_await socket_.async_wait(
          progress.need == Need::input ? Socket::wait_read : Socket::wait_write, use_awaitable);
    }
    co_return progress.bytes;
  }

  awaitable<void> start_tls() {
    socket_.native_non_blocking(true);
    tls_.emplace(*shared_.tls, socket_.native_handle());
    allow(shared_.timeouts.stall);
    const TlsCall shake_hands = [this] { return tls_->shake_hands(); };
    try {
      co_await complete_tls(shake_hands);
    } catch (const Error& fault) {
      log::debug("No TLS handshake with {}: {}", peer_, fault.what());
      throw;
    }
  }

  awaitable<void> read_more() {
    const asio::mutable_buffer room = buffer_.prepare(kReadBytes);
    if (tls_) {
      const TlsCall read = [&] {
        return tls_->read({static_cast<char*>(room.data()), room.size()});
      };
      buffer_.commit(co_await complete_tls(read));
    } else {
      buffer_.commit(co_await socket_.async_read_some(room, use_awaitable));
    }
  }

  awaitable<void> await_request() {
    allow(shared_.timeouts.idle);
    // Some clients end a body with a line break that its length does not count.
    while (buffered().find_first_not_of("\r\n") == std::string_view::npos) {
      buffer_.clear();
      co_await read_more();
    }
    buffer_.consume(buffered().find_first_not_of("\r\n"));
  }

  enum class Part { head, body };

  awaitable<error_code> parse(Parser& parser, Part part) {
    allow(shared_.timeouts.stall);
    while (part == Part::head ? !parser.is_header_done() : !parser.is_done()) {
      error_code fault = beast::http::error::need_more;
      if (buffer_.size() > 0) buffer_.consume(parser.put(buffer_.data(), fault));
      if (part == Part::body && !exchange_->request().share->grow_to(parser.get().body().size())) {
        co_return asio::error::no_buffer_space;
      }
      if (!fault) continue;
      if (fault != beast::http::error::need_more) co_return fault;
      if (buffer_.size() > kMaxHeadBytes) co_return beast::http::error::header_limit;
      if (part == Part::body) allow(shared_.timeouts.stall);
      co_await read_more();
    }
    co_return error_code();
  }

  awaitable<error_code> read_body(Parser& parser, bool client_waits) {
    const size_t limit = shared_.handler.body_limit(exchange_->request());
    if (parser.content_length().value_or(0) > limit) co_return beast::http::error::body_limit;
    parser.body_limit(limit);
    if (client_waits) {
      const Framing::Frame go_on{.body = "HTTP/1.1 100 Continue\r\n\r\n"};
      co_await send(go_on);
    }
    exchange_->request().share = std::make_unique<BodyBudget::Share>(shared_.budget);
    co_return co_await parse(parser, Part::body);
  }

  // Reads a request into `exchange_`, and sees to it that an answer will come.
  awaitable<Framing::Terms> read_request() {
    Parser parser;
    parser.header_limit(kMaxHeadBytes);
    parser.body_limit(std::numeric_limits<uint64_t>::max());  // Until the route is known.
    error_code fault = co_await parse(parser, Part::head);
    Parser::value_type& message = parser.get();
    if (!fault && message.count(beast::http::field::transfer_encoding) > 0 && !parser.chunked()) {
      fault = beast::http::error::bad_transfer_encoding;
    }
    exchange_ = std::make_shared<Exchange>(
        head_of(message),
        [&board = shared_.board, socket = socket_.native_handle()] { board.announce(socket); });
    Request& request = exchange_->request();
    request.peer = peer_;
    Framing::Terms terms{.http_1_0 = message.version() == 10,
                         .head_only = request.method == "HEAD"};

    if (!fault) shared_.handler.screen(*exchange_);
    if (!fault && !exchange_->answered()) {
      const bool waits =
          !terms.http_1_0 && beast::iequals(message[beast::http::field::expect], "100-continue");
      fault = co_await read_body(parser, waits);
    }
    terms.keep_alive = !fault && parser.is_done() && parser.keep_alive();
    if (fault) {
      refuse(*exchange_, fault, shared_.handler);
    } else if (!exchange_->answered()) {
      request.body = std::move(message.body());
      request.arrival = Clock::now();
      shared_.handler.handle(exchange_);
    }
    co_return terms;
  }

  awaitable<void> send_answer(Framing& framing) {
    bool hung_up = false;
    const Switchboard::Line line(shared_.board, socket_.native_handle(),
                                 [&](Switchboard::Event event) {
                                   hung_up |= means_hangup(event);
                                   doorbell_.cancel();
                                 });
    std::string body;
    bool streams = false;
    for (bool complete = false; !complete;) {
      const Exchange::News news = exchange_->take(body);
      complete = news.complete;
      if (news.dropped) log::warning("Dropped {}, which reads its stream too slowly", peer_);
      if (news.dropped || (hung_up && !complete)) throw Error("the client has gone");
      if (news.head) {
        streams = news.head->streams;
        shared_.handler.note_answer(exchange_->request(), news.head->status);
      } else if (!complete && body.empty()) {
        const bool rung = co_await await_doorbell(streams ? shared_.timeouts.heartbeat : 0ms);
        if (rung) continue;
        body = kHeartbeat;
      }
      const Framing::Frame frame = framing.frame(news, body);
      co_await send(frame);
    }
    end_exchange();
  }

  bool means_hangup(Switchboard::Event event) {
    if (event == Switchboard::Event::input) return tls_ && tls_->client_has_left();
    return event == Switchboard::Event::hangup;
  }

  // Whether it rang in time. With no patience given, there is no limit.
  awaitable<bool> await_doorbell(std::chrono::milliseconds patience) {
    deadline_ = Clock::time_point::max();
    doorbell_.expires_at(patience > 0ms ? Clock::now() + patience : Clock::time_point::max());
    error_code rung;
    co_await doorbell_.async_wait(asio::redirect_error(use_awaitable, rung));
    co_return rung.failed();
  }

  void end_exchange() {
    exchange_->close();
    shared_.handler.note_end(*exchange_);
    exchange_.reset();
  }

  awaitable<void> send(const Framing::Frame& frame) {
    const std::array<asio::const_buffer, 3> parts{
        asio::buffer(frame.before), asio::buffer(frame.body), asio::buffer(frame.after)};
    for (beast::buffers_suffix<decltype(parts)> rest(parts); asio::buffer_size(rest) > 0;) {
      allow(shared_.timeouts.stall);
      if (tls_) {
        std::string record(std::min(asio::buffer_size(rest), TlsSession::kRecordBytes), '\0');
        asio::buffer_copy(asio::buffer(record), rest);
        const TlsCall write = [&] { return tls_->write(record); };
        rest.consume(co_await complete_tls(write));
      } else {
        rest.consume(co_await socket_.async_write_some(rest, use_awaitable));
      }
    }
  }

  // Closing with input unread resets the connection, and the client may lose the answer.
  awaitable<void> linger() {
    allow(kLingerTime);
    if (tls_) {
      const TlsCall say_goodbye = [this] { return tls_->say_goodbye(); };
      co_await complete_tls(say_goodbye);
      tls_.reset();
    }
    socket_.shutdown(Socket::shutdown_send);
    for (;;) {
      buffer_.clear();
      co_await read_more();
    }
  }

  // Sets the time that the next reads or writes may take. The timer is moved only to bring it
  // forward, so a stream pays next to nothing for each piece.
  void allow(Clock::duration time) {
    deadline_ = Clock::now() + time;
    if (deadline_ < watchdog_.expiry()) arm_watchdog();
  }

  void arm_watchdog() {
    watchdog_.expires_at(deadline_);
    watchdog_.async_wait([weak = weak_from_this()](error_code cancelled) {
      const std::shared_ptr<Connection> self = weak.lock();
      if (cancelled || !self) return;
      if (Clock::now() < self->deadline_) {
        self->arm_watchdog();
      } else {
        error_code ignored;
        self->socket_.shutdown(Socket::shutdown_both, ignored);
        self->socket_.cancel(ignored);
      }
    });
  }

  Socket socket_;
  std::optional<TlsSession> tls_;
  Shared& shared_;
  std::string peer_;
  beast::flat_buffer buffer_;
  std::shared_ptr<Exchange> exchange_;
  Clock::time_point deadline_;
  asio::steady_timer watchdog_;
  asio::steady_timer doorbell_;  // Cancelling it wakes the coroutine.
};

// Taking one connection for each round of the busy streams would leave a probe waiting behind a
// burst of them for hundreds of rounds.
error_code accept_waiting(Acceptor& acceptor, Shared& shared) {
  error_code fault;
  for (int count = 0; count < kAcceptBatch; ++count) {
    Socket socket = acceptor.accept(fault);
    if (fault) break;
    auto connection = std::make_shared<Connection>(std::move(socket), shared);
    asio::co_spawn(acceptor.get_executor(), Connection::run(std::move(connection)), asio::detached);
  }
  return fault;
}

awaitable<void> accept_connections(Acceptor acceptor, Shared& shared) {
  acceptor.non_blocking(true);
  asio::steady_timer pause(acceptor.get_executor());
  Clock::time_point next_warning;
  for (;;) {
    co_await acceptor.async_wait(Acceptor::wait_read, use_awaitable);
    const error_code fault = accept_waiting(acceptor, shared);
    if (!fault || fault == asio::error::would_block || fault == asio::error::connection_aborted) {
      continue;
    }
    // Descriptors have run out, most likely. Clients wait in the kernel's queue meanwhile.
    if (Clock::now() >= next_warning) {
      log::warning("Cannot accept connections for now: {}", fault.message());
      next_warning = Clock::now() + kWarningPause;
    }
    pause.expires_after(kAcceptPause);
    co_await pause.async_wait(use_awaitable);
  }
}

awaitable<void> run_switchboard(asio::io_context& context, Switchboard& board) {
  asio::posix::stream_descriptor events(context, fcntl(board.descriptor(), F_DUPFD_CLOEXEC, 0));
  for (;;) {
    co_await events.async_wait(asio::posix::stream_descriptor::wait_read, use_awaitable);
    board.dispatch();
  }
}

void stop_on_fault(const std::exception_ptr& fault) {
  if (fault) std::rethrow_exception(fault);
}

}  // namespace

std::string_view reason_phrase(int status) {
  const auto phrase = beast::http::obsolete_reason(static_cast<beast::http::status>(status));
  return {phrase.data(), phrase.size()};
}

void run_transport(std::vector<Port::Socket> sockets, Handler& handler, Timeouts timeouts,
                   const TlsContext* tls) {
  Shared shared{.handler = handler, .timeouts = timeouts, .tls = tls};
  asio::io_context context(1);
  asio::co_spawn(context, run_switchboard(context, shared.board), stop_on_fault);
  for (Port::Socket& socket : sockets) {
    Acceptor acceptor(context, Protocol(socket.family, 0), socket.descriptor.release());
    asio::co_spawn(context, accept_connections(std::move(acceptor), shared), stop_on_fault);
  }
  for (;;) context.run();
}

}  // namespace quire::server::http
