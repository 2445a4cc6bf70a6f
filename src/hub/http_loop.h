#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "hub/http.h"

namespace quire::hub::http {

// Runs many transfers on the caller's thread. Each has an HTTP/1.1 connection to itself, which is
// kept open for a later one.
class Loop {
 public:
  using Clock = std::chrono::steady_clock;
  // `fault` is empty if a whole reply arrived, of any status.
  using Ending = std::function<void(const Response& response, const std::string& fault)>;

  Loop();
  ~Loop();

  // Sends as much as it can at once. `on_end` is called from a later `poll`.
  void start(Request request, Ending on_end);

  // Waits until something happens or `deadline` comes, and deals with it.
  void poll(Clock::time_point deadline);

  size_t open_transfers() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace quire::hub::http
