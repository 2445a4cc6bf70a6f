#pragma once

#include <latch>
#include <memory>

#include "serving/lease.h"
#include "serving/options.h"
#include "serving/transfer/lessor.h"
#include "serving/transfer/puller.h"

namespace quire::serving::transfer {

// An instance's part in disaggregated serving. Any thread may use it, and only `locate` waits. The
// engines must outlive it.
class Transfers {
 public:
  // Throws an Error if it cannot listen.
  Transfers(TransferOptions options, CacheIdentity identity);
  ~Transfers();

  bool leases() const { return options_.leases; }

  // For the pages that the engine has pinned.
  Lease grant(engine::Engine& engine, RequestId id, const Prefix& prefix, int tokens);

  // Nothing if the request is to compute its whole prompt. Throws a RequestError.
  std::optional<Puller::Source> locate(const Lease& lease, const Prefix& prefix) const;
  // As the Puller's. The first comes just after the request is submitted.
  void expect(engine::Engine& engine, RequestId id, Puller::Source source);
  void pull(engine::Pull pull);
  void abandon(RequestId id);

  // After the weights have been replaced.
  void set_model(const Digest& model);

 private:
  TransferOptions options_;
  CacheIdentity identity_;
  std::unique_ptr<JobThread> thread_ = std::make_unique<JobThread>();
  std::latch is_ready_{1};  // A call may come as soon as the messenger listens.
  Lessor lessor_;
  std::unique_ptr<cluster::Messenger> messenger_;
  Puller puller_;
};

}  // namespace quire::serving::transfer
