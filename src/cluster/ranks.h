#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "cluster/messages.h"
#include "cluster/process.h"

namespace quire::cluster {

// The front's end of the links to the ranks of one replica. They stand or fall together: once one
// is lost, all are stopped, and every call throws an Error that says which it was and how.
class Ranks {
 public:
  struct Member {
    std::string name;  // For messages: "rank 2 (node 1)".
    std::unique_ptr<Link> link;
    std::unique_ptr<RankProcess> process;  // Null on another host.
  };

  // Gets the bytes that a rank has exported, or null and the reason why it has not.
  using Copied = std::function<void(const Bytes* exported, const std::string& fault)>;

  // Ranks that live, but take longer than `step_limit` over a step, have lost each other or a
  // device.
  Ranks(std::vector<Member> members, std::chrono::seconds step_limit);
  ~Ranks();

  int size() const { return static_cast<int>(ranks_.size()); }
  const std::string& name(int rank) const { return ranks_[rank].member.name; }

  // A loss is left to the calls that wait.
  void send(int rank, std::span<const std::byte> order);

  // Gives all ranks the order, and returns their answers. A refusal is thrown, once all have
  // answered. `interrupt` is called meanwhile, and if it throws, the ranks are stopped.
  std::vector<notice::Answer> ask(const Order& order, const std::function<void()>& interrupt = {});

  StepResult take_result(int rank);
  void copy(int rank, order::Copy copy, Copied on_copied);

  void watch(const FailureListener& on_failure);
  void fail(const std::string& reason);

 private:
  struct Rank {
    Member member;
    std::deque<notice::Answer> answers;
    std::deque<StepResult> results;
    std::deque<Copied> copies;
    std::thread reader;
  };

  void read(Rank& rank);
  void take(Rank& rank, Notice notice);
  std::string explain_loss(Rank& rank, std::string_view how);
  void throw_if_failed() const;

  std::vector<Rank> ranks_;
  std::chrono::seconds step_limit_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::string> failure_;

  std::mutex stopping_;  // Held while processes are stopped, and while the listener is told.
  FailureListener on_failure_;
};

}  // namespace quire::cluster
