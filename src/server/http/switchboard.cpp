#include "server/http/switchboard.h"

#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/error.h"

namespace quire::server::http {
namespace {

void watch(const Descriptor& poll, int descriptor, uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = descriptor}};
  if (epoll_ctl(poll.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
    throw Error("cannot watch a socket: {}", std::strerror(errno));
  }
}

}  // namespace

Switchboard::Line::Line(Switchboard& board, int socket, Callback callback)
    : board_(board), socket_(socket) {
  watch(board_.poll_, socket_, EPOLLIN | EPOLLRDHUP | EPOLLET);
  board_.lines_.emplace(socket_, std::move(callback));
}

Switchboard::Line::~Line() {
  epoll_ctl(board_.poll_.get(), EPOLL_CTL_DEL, socket_, nullptr);
  board_.lines_.erase(socket_);
}

Switchboard::Switchboard()
    : poll_(epoll_create1(EPOLL_CLOEXEC)), bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  watch(poll_, bell_.get(), EPOLLIN);
}

void Switchboard::dispatch() {
  std::array<epoll_event, 64> events;
  int count = 0;
  do {
    count = epoll_wait(poll_.get(), events.data(), events.size(), 0);
    for (int i = 0; i < count; ++i) {
      if (const int source = events[i].data.fd; source == bell_.get()) {
        dispatch_news();
      } else {
        call(source, events[i].events == EPOLLIN ? Event::input : Event::hangup);
      }
    }
  } while (count == std::ssize(events));
}

void Switchboard::announce(int socket) {
  std::unique_lock lock(mutex_);
  announced_.push_back(socket);
  if (announced_.size() > 1) return;
  lock.unlock();
  eventfd_write(bell_.get(), 1);
}

void Switchboard::dispatch_news() {
  eventfd_t rings = 0;
  eventfd_read(bell_.get(), &rings);
  std::unique_lock lock(mutex_);
  const std::vector<int> sockets = std::exchange(announced_, {});
  lock.unlock();
  for (const int socket : sockets) call(socket, Event::news);
}

void Switchboard::call(int socket, Event event) {
  if (const auto line = lines_.find(socket); line != lines_.end()) line->second(event);
}

}  // namespace quire::server::http
