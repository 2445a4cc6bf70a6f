#include "cluster/link.h"

#include <array>
#include <cerrno>
#include <system_error>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "base/error.h"

namespace quire::cluster {
namespace {

std::string last_fault() { return std::generic_category().message(errno); }

template <typename T>
void set_option(int socket, int level, int name, const T& value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

int open_socket(const Address& address) {
  const int descriptor = socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (descriptor < 0) throw Error("cannot open a socket: {}", last_fault());
  return descriptor;
}

// A host that vanishes closes nothing, so what it leaves unanswered ends the connection.
void tune(int socket) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT,
             static_cast<unsigned>(std::chrono::milliseconds(kSilenceLimit).count()));
}

[[noreturn]] void throw_lost(bool has_closed) {
  if (has_closed || errno == EPIPE || errno == ECONNRESET) throw Error("has gone");
  if (errno == EAGAIN || errno == ETIMEDOUT) throw Error("has stopped answering");
  throw Error("cannot be reached: {}", last_fault());
}

}  // namespace

Link::~Link() { close(descriptor_); }

std::pair<std::unique_ptr<Link>, std::unique_ptr<Link>> Link::pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw Error("cannot open a socket: {}", last_fault());
  return {std::make_unique<Link>(ends[0]), std::make_unique<Link>(ends[1])};
}

std::unique_ptr<Link> Link::connect(const Address& address) {
  auto link = std::make_unique<Link>(open_socket(address));
  tune(link->descriptor_);
  if (::connect(link->descriptor_, address.get(), address.size) != 0)
    throw Error("cannot connect to {}: {}", address.text(), last_fault());
  return link;
}

Address Link::own_address() const {
  Address address{.size = sizeof address.storage};
  getsockname(descriptor_, reinterpret_cast<sockaddr*>(&address.storage), &address.size);
  return address;
}

void Link::send(std::span<const std::byte> message) {
  const uint64_t size = message.size();
  std::array parts{std::as_bytes(std::span(&size, 1)).subspan(0, sizeof size), message};
  const std::scoped_lock lock(sending_);
  while (!parts[0].empty() || !parts[1].empty()) {
    std::array<iovec, 2> pieces{};
    for (size_t i = 0; i < parts.size(); ++i)
      pieces[i] = {const_cast<std::byte*>(parts[i].data()), parts[i].size()};
    const msghdr header{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    const ssize_t sent = sendmsg(descriptor_, &header, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) throw_lost(false);
    size_t done = std::max<ssize_t>(sent, 0);
    for (std::span<const std::byte>& part : parts) {
      const size_t own = std::min(done, part.size());
      part = part.subspan(own);
      done -= own;
    }
  }
}

void Link::read(std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = recv(descriptor_, out.data(), out.size(), 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) throw_lost(count == 0);
    out = out.subspan(count);
  }
}

Bytes Link::receive(size_t most_bytes) {
  uint64_t size = 0;
  read(std::as_writable_bytes(std::span(&size, 1)));
  if (size > most_bytes) throw Error("does not speak Quire's protocol");
  Bytes message(size);
  read(message);
  return message;
}

void Link::limit_silence(std::chrono::seconds limit) const {
  set_option(descriptor_, SOL_SOCKET, SO_RCVTIMEO, timeval{.tv_sec = limit.count()});
}

bool Link::await_input(std::chrono::milliseconds patience) const {
  pollfd watched{descriptor_, POLLIN};
  return poll(&watched, 1, static_cast<int>(patience.count())) > 0;
}

bool Link::is_closed() const {
  pollfd watched{descriptor_, POLLRDHUP};
  return poll(&watched, 1, 0) > 0;
}

void Link::shut_down() const { shutdown(descriptor_, SHUT_RDWR); }

Listener::Listener(const Address& address) : socket_(open_socket(address)) {
  const int socket = socket_.descriptor();
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(socket, address.get(), address.size) != 0 || listen(socket, SOMAXCONN) != 0)
    throw Error("cannot listen at {}: {}", address.text(), last_fault());
}

std::unique_ptr<Link> Listener::accept(std::chrono::milliseconds patience) const {
  if (!socket_.await_input(patience)) return nullptr;
  const int accepted = accept4(socket_.descriptor(), nullptr, nullptr, SOCK_CLOEXEC);
  if (accepted < 0) return nullptr;
  tune(accepted);
  return std::make_unique<Link>(accepted);
}

}  // namespace quire::cluster
