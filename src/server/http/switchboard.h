#pragma once

#include <functional>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "server/http/descriptor.h"

namespace quire::server::http {

// Tells the connections that wait for an answer when there is more of it, and when their client has
// sent something or hung up. It never reads from a socket, so a pipelined request stays where it
// is.
class Switchboard {
 public:
  enum class Event { news, input, hangup };
  using Callback = std::function<void(Event)>;

  // While it lives, `callback` hears of the socket's events, and perhaps of news that is none.
  class Line {
   public:
    Line(Switchboard& board, int socket, Callback callback);
    Line(const Line&) = delete;
    Line& operator=(const Line&) = delete;
    ~Line();

   private:
    Switchboard& board_;
    int socket_;
  };

  Switchboard();

  // Readable when there is something to dispatch.
  int descriptor() const { return poll_.get(); }

  void dispatch();

  // The one call that other threads may make. All the calls before a dispatch share one wake-up.
  void announce(int socket);

 private:
  void dispatch_news();
  void call(int socket, Event event);

  Descriptor poll_;
  Descriptor bell_;
  std::unordered_map<int, Callback> lines_;
  std::mutex mutex_;
  std::vector<int> announced_;
};

}  // namespace quire::server::http
