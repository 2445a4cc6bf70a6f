#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "serving/service.h"

namespace quire::library {

// Where outputs wait for the caller's thread, so that none of the caller's code runs on the
// service's. What a choice gives while nobody looks is joined into one Output.
class Mailbox : public std::enable_shared_from_this<Mailbox> {
 public:
  using Letter = std::pair<int64_t, serving::Output>;  // With the key of its request.

  Mailbox();
  ~Mailbox();

  // Unless it `streams`, a choice's outputs are held back until it ends.
  serving::Service::Sink sink(int64_t key, bool streams);

  // Waits until there is a letter, a signal comes, or the time is over. A request's `last` output
  // comes after its others.
  std::vector<Letter> take(std::chrono::milliseconds patience);

  // It is readable while there are letters.
  int descriptor() const { return event_; }

 private:
  void post(int64_t key, serving::Output output);

  int event_;
  std::mutex mutex_;
  std::vector<Letter> letters_;
  std::map<std::pair<int64_t, int>, size_t> places_;  // In `letters_`, by key and choice.
};

}  // namespace quire::library
