#include "serving/ranks/launcher.h"

#include <chrono>
#include <set>
#include <thread>

#include <fmt/ranges.h>

#include "base/version.h"
#include "cluster/replica.h"
#include "cluster/wire.h"
#include "program/sharding/shard.h"
#include "serving/model_loader.h"
#include "serving/opened_model.h"
#include "serving/ranks/setup.h"

namespace quire::serving {
namespace {

using Clock = std::chrono::steady_clock;
using cluster::Link;
using Member = cluster::Ranks::Member;

// Nodes may start in any order, and each may have a model to download.
constexpr std::chrono::minutes kTimeToGather{10};
constexpr std::chrono::milliseconds kPause{100};
constexpr size_t kMostGreetingBytes = 1024;

// The first message on a link from another node. The answer is why it is refused, or empty.
struct Greeting {
  std::string plan;
  int rank;
};

std::string describe_plan(const ParallelOptions& parallel) {
  const Partition& partition = parallel.partition;
  return fmt::format("Quire {} with -tp {} -pp {} -dp {} --nnodes {}{}", version(),
                     partition.tensor_ranks, partition.stages, parallel.replicas, parallel.nodes,
                     partition.whole_experts ? " -ep" : "");
}

// The name may not be known yet, or may still lead to an earlier host.
template <typename Attempt>
auto at_front(const ParallelOptions& parallel, const std::function<void()>& interrupt,
              const Attempt& attempt) {
  const Clock::time_point deadline = Clock::now() + kTimeToGather;
  for (bool has_told = false;; has_told = true) {
    try {
      return attempt(cluster::Address::resolve(parallel.front_host, parallel.front_port));
    } catch (const Error& fault) {
      if (Clock::now() > deadline) throw;
      if (!has_told)
        log::info("Trying again for {} minutes: {}", kTimeToGather.count(), fault.what());
    }
    if (interrupt) interrupt();
    std::this_thread::sleep_for(5 * kPause);
  }
}

void welcome(std::unique_ptr<Link> link, const ParallelOptions& parallel,
             std::vector<Member>& members) {
  Greeting greeting;
  try {
    link->limit_silence(std::chrono::seconds(2));
    greeting = cluster::decode<Greeting>(link->receive(kMostGreetingBytes));
  } catch (const Error&) {
    return log::warning("Something that is not a node of Quire has connected to --master-port");
  }
  const int node = greeting.rank / parallel.ranks_on_node();
  std::string refusal;
  if (greeting.plan != describe_plan(parallel)) {
    refusal = fmt::format("the first node runs {}, and another runs {}", describe_plan(parallel),
                          greeting.plan);
  } else if (greeting.rank < 0 || greeting.rank >= parallel.ranks() || node == 0 ||
             (members[greeting.rank].link && !members[greeting.rank].link->is_closed())) {
    refusal = fmt::format("two nodes have --node-rank {}", node);
  }
  try {
    link->send(cluster::encode(refusal));
  } catch (const Error&) {
    return;
  }
  if (!refusal.empty()) return log::warning("Refused a node: {}", refusal);
  members[greeting.rank] = {fmt::format("rank {} (node {})", greeting.rank, node), std::move(link)};
}

// Returns the address that they came to.
std::string gather_nodes(const ParallelOptions& parallel, const std::function<void()>& interrupt,
                         std::vector<Member>& members) {
  std::unique_ptr<cluster::Listener> listener;
  const cluster::Address address = at_front(parallel, interrupt, [&](const cluster::Address& own) {
    listener = std::make_unique<cluster::Listener>(own);
    return own;
  });
  log::info("Waiting at {} for the other nodes", address.text());
  if (address.host().starts_with("127."))
    log::warning("No other host can reach that address: give --master-addr one of this host's own");
  const Clock::time_point deadline = Clock::now() + kTimeToGather;
  for (;;) {
    std::set<int> missing;
    for (int rank = parallel.ranks_on_node(); rank < parallel.ranks(); ++rank) {
      if (!members[rank].link || members[rank].link->is_closed())
        missing.insert(rank / parallel.ranks_on_node());
    }
    if (missing.empty()) return address.host();
    if (Clock::now() > deadline)
      throw Error("after {} minutes, these nodes have not come: {}", kTimeToGather.count(),
                  fmt::join(missing, ", "));
    if (interrupt) interrupt();
    if (auto link = listener->accept(kPause)) welcome(std::move(link), parallel, members);
  }
}

std::unique_ptr<Link> join_front(const ParallelOptions& parallel, int rank) {
  std::unique_ptr<Link> link = at_front(parallel, {}, Link::connect);
  std::string refusal;
  try {
    link->send(cluster::encode(Greeting{describe_plan(parallel), rank}));
    refusal = cluster::decode<std::string>(link->receive(2 * kMostGreetingBytes));
  } catch (const Error& fault) {
    throw Error("the first node, at --master-addr, {}", fault.what());
  }
  if (!refusal.empty()) throw Error("{}", refusal);
  return link;
}

// What cannot be divided is told once, before any process starts.
void check_division(const Program& program, const Partition& partition) {
  for (int stage = 0; stage < partition.stages; ++stage)
    shard(program, {partition, stage * partition.tensor_ranks});
}

}  // namespace

std::vector<Replica> start_replicas(const std::filesystem::path& path, const EngineOptions& options,
                                    const Reloader& model, const std::function<void()>& interrupt) {
  const ParallelOptions& parallel = options.parallel;
  check_division(model.whole().program, parallel.partition);
  if (parallel.partition.whole_experts && parallel.replicas > 1)
    log::info("Each replica has all the experts, shared out among its own tensor ranks");
  const NodePlan plan(path, options);
  std::vector<Member> members(parallel.ranks());
  const std::string own_address =
      parallel.nodes > 1 ? gather_nodes(parallel, interrupt, members) : "127.0.0.1";
  for (int rank = 0; rank < plan.size(); ++rank) {
    auto [own, other] = Link::pair();
    members[rank] = {fmt::format("rank {}", rank), std::move(own),
                     plan.start(rank, *other, own_address)};
  }

  const Digest fingerprint = common_fingerprint(parallel, model);
  std::vector<Replica> replicas(parallel.replicas);
  side_by_side(replicas, [&](Replica& replica) {
    const int size = parallel.partition.ranks();
    const auto first =
        std::make_move_iterator(members.begin() + (&replica - replicas.data()) * size);
    replica.backend =
        cluster::join_replica(std::make_shared<cluster::Ranks>(
                                  std::vector<Member>(first, first + size), parallel.step_limit),
                              parallel.partition, fingerprint, interrupt);
  });
  return replicas;
}

void run_node(const EngineOptions& options) {
  const ParallelOptions& parallel = options.parallel;
  const std::filesystem::path path = locate_model(options);
  check_division(open_model(path, options).reloader->whole().program, parallel.partition);
  const NodePlan plan(path, options);
  std::vector<std::unique_ptr<cluster::RankProcess>> ranks;
  for (int index = 0; index < plan.size(); ++index) {
    const std::unique_ptr<Link> link = join_front(parallel, plan.number_of(index));
    ranks.push_back(plan.start(index, *link, link->own_address().host()));
  }

  int ended = 0;
  while (!ranks[ended]->await_end(kPause)) ended = (ended + 1) % plan.size();
  const int status = ranks[ended]->stop();
  if (status == 0)
    throw Error("the first node has gone, or has stopped the ranks: its log says why");
  throw Error("rank {} {}", plan.number_of(ended), cluster::describe_ending(status));
}

}  // namespace quire::serving
