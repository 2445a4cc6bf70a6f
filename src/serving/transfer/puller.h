#pragma once

#include <deque>
#include <map>
#include <string>

#include "base/job_thread.h"
#include "cluster/messenger.h"
#include "engine/engine.h"
#include "serving/transfer/protocol.h"

namespace quire::serving::transfer {

// The side that decodes. It renews a lease while its request waits for room, which also shows that
// the peer lives, and then pulls the pages. Only jobs of the thread may use it.
class Puller {
 public:
  struct Source {
    cluster::Address peer;
    std::string lease;
    Digest prefix;
  };

  Puller(JobThread& thread, cluster::Messenger& messenger, const CacheIdentity& identity,
         bool recomputes)
      : thread_(thread), messenger_(messenger), identity_(identity), recomputes_(recomputes) {}

  void expect(engine::Engine& engine, RequestId id, Source source);
  void pull(engine::Pull pull);
  // The request has ended.
  void abandon(RequestId id) { end(id, false, std::nullopt); }

 private:
  struct Entry {
    engine::Engine* engine;
    Source source;
    std::vector<int> parts;
    int parts_left = 0;
  };

  struct Piece {
    RequestId id;
    Range parts;
  };

  // Each peer has its own, so that a slow one holds up no other.
  struct Lane {
    std::deque<Piece> waiting;
    int under_way = 0;
  };

  using Outcome = cluster::Messenger::Outcome;

  void ask(const Source& source, Ask::Kind kind, std::vector<int> parts,
           std::function<void(Outcome)> then);
  void renew(RequestId id);
  void advance(const std::string& peer);
  void take(const std::string& peer, Piece piece, Outcome outcome);
  void end_piece(const std::string& peer, Piece piece, bool was_moved);
  void fail(RequestId id, std::string_view reason);
  void end(RequestId id, bool succeeded, std::optional<std::string> fault);

  JobThread& thread_;
  cluster::Messenger& messenger_;
  const CacheIdentity& identity_;
  bool recomputes_;
  std::map<RequestId, Entry> pulls_;
  std::map<std::string, Lane> lanes_;
};

}  // namespace quire::serving::transfer
