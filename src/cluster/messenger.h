#pragma once

// Calls between instances, whose replies may be large. modules/ucx_messenger.cpp provides them.

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "cluster/address.h"
#include "cluster/spare_buffers.h"

namespace quire::cluster {

inline constexpr size_t kMostCallBytes = 1 << 16;

// Any thread may use it. Callbacks come on one of its own, which they must not hold up.
class Messenger {
 public:
  using Respond = std::function<void(Bytes reply)>;  // While the messenger lives.
  using Handler = std::function<void(Bytes call, Respond respond)>;

  struct Outcome {
    Bytes reply;
    std::optional<std::string> fault;
  };

  struct Call {
    Address peer;
    Bytes message;
    size_t most_reply_bytes;
    std::chrono::milliseconds patience;
    std::function<void(Outcome)> done;
  };

  virtual ~Messenger() = default;

  // The one that it listens on, if it does.
  virtual uint16_t port() const = 0;

  virtual void call(Call call) = 0;

  // Replies are received into these, and join them once they are sent.
  SpareBuffers buffers;
};

// The entry of the module. The caller owns the result. With no handler, it does not listen.
using OpenMessenger = Messenger*(const Address& own, const Messenger::Handler& handler);

}  // namespace quire::cluster
