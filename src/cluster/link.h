#pragma once

#include <chrono>
#include <limits>
#include <memory>
#include <mutex>
#include <span>
#include <utility>

#include "cluster/address.h"
#include "cluster/bytes.h"

namespace quire::cluster {

// The other end is taken for lost after this long with no sign of life.
inline constexpr std::chrono::seconds kSilenceLimit{6};

// A socket that carries whole messages. Any threads may send, and one may receive.
class Link {
 public:
  explicit Link(int descriptor) : descriptor_(descriptor) {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  // Two that are connected to each other.
  static std::pair<std::unique_ptr<Link>, std::unique_ptr<Link>> pair();
  // Throws an Error if there is no answer within a few seconds.
  static std::unique_ptr<Link> connect(const Address& address);

  int descriptor() const { return descriptor_; }
  Address own_address() const;

  // Both throw an Error whose text continues "the other end ...".
  void send(std::span<const std::byte> message);
  Bytes receive(size_t most_bytes = std::numeric_limits<size_t>::max());

  // From now on, `receive` waits no longer than this for any byte.
  void limit_silence(std::chrono::seconds limit) const;
  // Whether something has come, or the other end has gone.
  bool await_input(std::chrono::milliseconds patience) const;
  bool is_closed() const;
  // Makes all calls fail, also those that are waiting.
  void shut_down() const;

 private:
  void read(std::span<std::byte> out) const;

  int descriptor_;
  std::mutex sending_;
};

class Listener {
 public:
  // Throws an Error.
  explicit Listener(const Address& address);

  // Null if none has come by then.
  std::unique_ptr<Link> accept(std::chrono::milliseconds patience) const;

 private:
  Link socket_;
};

}  // namespace quire::cluster
