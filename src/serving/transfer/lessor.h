#pragma once

#include <map>
#include <string>

#include "base/job_thread.h"
#include "cluster/messenger.h"
#include "engine/engine.h"
#include "serving/transfer/protocol.h"

namespace quire::serving::transfer {

// The side that has computed a prompt. A lease ends when the peer releases it, or stops renewing
// it. Only jobs of the thread may use it.
class Lessor {
 public:
  Lessor(JobThread& thread, const CacheIdentity& identity, std::chrono::milliseconds lease_time)
      : thread_(thread), identity_(identity), lease_time_(lease_time) {}

  void grant(const std::string& id, engine::Engine& engine, RequestId request,
             const Digest& prefix);
  void answer(const cluster::Bytes& call, const cluster::Messenger::Respond& respond,
              cluster::SpareBuffers& buffers);

 private:
  using Clock = JobThread::Clock;

  struct Entry {
    engine::Engine* engine;
    RequestId request;
    Digest prefix;
    Clock::time_point granted;
    Clock::time_point lapses;
  };

  Entry& find(const Ask& ask);
  void read(const Entry& entry, Ask ask, const cluster::Messenger::Respond& respond,
            cluster::SpareBuffers& buffers);
  void end_if_lapsed(const std::string& id);
  void end(const std::string& id);

  JobThread& thread_;
  const CacheIdentity& identity_;
  std::chrono::milliseconds lease_time_;
  std::map<std::string, Entry> leases_;
};

}  // namespace quire::serving::transfer
