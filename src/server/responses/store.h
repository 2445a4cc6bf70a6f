#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "server/transcript.h"
#include "serving/service.h"

namespace quire::server {

struct StoredResponse {
  std::string body;
  Transcript transcript;  // The input and the output, and all before them but for instructions.
  bool background = false;
  // Set while it runs in the background: what its body would be if it were cancelled.
  std::optional<std::string> cancelled_body;

  bool running() const { return cancelled_body.has_value(); }
};

// Responses, kept in memory for later requests. Past either bound, the finished ones that were
// used longest ago are forgotten. Any number of threads may use it.
class ResponseStore {
 public:
  using Pointer = std::shared_ptr<const StoredResponse>;

  struct Bounds {
    size_t responses = 10'000;
    size_t bytes = size_t{256} << 20;
  };

  explicit ResponseStore(Bounds bounds) : bounds_(bounds) {}

  // Throws serving::Unavailable if it is running, and others that are leave no room for it.
  void add(const std::string& id, StoredResponse response);

  // Null if there is none.
  Pointer find(const std::string& id);

  // These three do nothing to a response that is not running.
  void keep_going(const std::string& id, serving::Generation generation);
  void finish(const std::string& id, StoredResponse response);
  void cancel(const std::string& id);

  // Also aborts it. Returns whether there was one.
  bool erase(const std::string& id);

 private:
  struct Entry {
    std::string id;
    Pointer response;
    std::unique_ptr<serving::Generation> generation;
  };
  using Entries = std::list<Entry>;

  // The caller of these holds the lock. It destroys what they return only after letting go, since
  // that aborts a request.
  Entry* find_running(const std::string& id);
  Entries remove(const std::string& id);
  void insert(const std::string& id, StoredResponse response);

  const Bounds bounds_;
  std::mutex mutex_;
  Entries running_;
  Entries finished_;  // The one that was used longest ago is first.
  std::map<std::string, Entries::iterator> places_;
  size_t bytes_ = 0;
  size_t running_bytes_ = 0;
};

}  // namespace quire::server
