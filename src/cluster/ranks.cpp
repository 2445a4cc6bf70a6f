#include "cluster/ranks.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"

namespace quire::cluster {
namespace {

using std::chrono::milliseconds;

// When a rank dies, the others' collectives fail at about the same time. The death is the cause, so
// their complaints wait this long for it to show.
constexpr milliseconds kTimeForCause{300};

}  // namespace

Ranks::Ranks(std::vector<Member> members, std::chrono::seconds step_limit)
    : ranks_(members.size()), step_limit_(step_limit) {
  for (size_t i = 0; i < members.size(); ++i) ranks_[i].member = std::move(members[i]);
  for (Rank& rank : ranks_) rank.reader = std::thread([this, &rank] { read(rank); });
}

Ranks::~Ranks() {
  watch(nullptr);
  fail("the ranks have been stopped");
  for (Rank& rank : ranks_) rank.reader.join();
}

void Ranks::read(Rank& rank) {
  rank.member.link->limit_silence(kSilenceLimit);
  try {
    for (;;) take(rank, decode_notice(rank.member.link->receive()));
  } catch (const std::exception& fault) {
    fail(explain_loss(rank, fault.what()));
  }
}

std::string Ranks::explain_loss(Rank& rank, std::string_view how) {
  const std::scoped_lock lock(stopping_);
  RankProcess* process = rank.member.process.get();
  const bool has_ended = process != nullptr && process->await_end(milliseconds(100));
  return fmt::format("{} {}", rank.member.name, has_ended ? describe_ending(process->stop()) : how);
}

void Ranks::take(Rank& rank, Notice notice) {
  const auto keep = [&](auto& queue, auto& message) {
    {
      const std::scoped_lock lock(mutex_);
      queue.push_back(std::move(message));
    }
    changed_.notify_all();
  };
  std::visit(Overloaded{
                 [](notice::Beat) {},
                 [&](StepResult& result) { keep(rank.results, result); },
                 [&](notice::Answer& answer) { keep(rank.answers, answer); },
                 [&](const notice::Copied& copied) {
                   std::unique_lock lock(mutex_);
                   if (rank.copies.empty()) return;
                   const Copied on_copied = std::move(rank.copies.front());
                   rank.copies.pop_front();
                   lock.unlock();
                   on_copied(&copied.exported, "");
                 },
                 [&](const notice::Failure& failure) {
                   std::unique_lock lock(mutex_);
                   changed_.wait_for(lock, kTimeForCause, [this] { return failure_.has_value(); });
                   lock.unlock();
                   fail(fmt::format("{}: {}", rank.member.name, failure.reason));
                 },
                 [&](const Entry& entry) {
                   const Bytes order = encode_order(entry);
                   for (int each = 0; each < size(); ++each) send(each, order);
                 },
             },
             notice);
}

void Ranks::fail(const std::string& reason) {
  std::vector<Copied> unmade;
  {
    const std::scoped_lock lock(mutex_);
    if (failure_) return;
    failure_ = reason;
    for (Rank& rank : ranks_) {
      for (Copied& one : std::exchange(rank.copies, {})) unmade.push_back(std::move(one));
    }
  }
  changed_.notify_all();
  for (const Rank& rank : ranks_) rank.member.link->shut_down();
  for (const Copied& on_copied : unmade) on_copied(nullptr, reason);

  const std::scoped_lock lock(stopping_);
  if (on_failure_) std::exchange(on_failure_, nullptr)(reason);
  for (const Rank& rank : ranks_) {
    if (rank.member.process) rank.member.process->stop();
  }
}

void Ranks::watch(const FailureListener& on_failure) {
  const std::scoped_lock lock(stopping_);
  std::unique_lock state(mutex_);
  const std::optional<std::string> failure = failure_;
  state.unlock();
  on_failure_ = failure ? nullptr : on_failure;
  if (failure && on_failure) on_failure(*failure);
}

void Ranks::throw_if_failed() const {
  if (failure_) throw Error("{}", *failure_);
}

void Ranks::send(int rank, std::span<const std::byte> order) {
  try {
    ranks_[rank].member.link->send(order);
  } catch (const Error&) {
    return;  // Its reader finds the same, and tells why.
  }
}

std::vector<notice::Answer> Ranks::ask(const Order& order, const std::function<void()>& interrupt) {
  const Bytes bytes = encode_order(order);
  for (int rank = 0; rank < size(); ++rank) send(rank, bytes);
  const auto is_over = [this] {
    return failure_ ||
           std::ranges::none_of(ranks_, [](const Rank& rank) { return rank.answers.empty(); });
  };
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, milliseconds(50), is_over)) {
    lock.unlock();
    try {
      if (interrupt) interrupt();
    } catch (...) {
      fail("loading was interrupted");
      throw;
    }
    lock.lock();
  }
  throw_if_failed();

  std::vector<notice::Answer> answers;
  answers.reserve(ranks_.size());
  for (Rank& rank : ranks_) {
    answers.push_back(std::move(rank.answers.front()));
    rank.answers.pop_front();
  }
  for (int rank = 0; rank < size(); ++rank) {
    if (const auto* refusal = std::get_if<notice::Refusal>(&answers[rank]))
      throw Error("{}: {}", name(rank), refusal->reason);
  }
  return answers;
}

StepResult Ranks::take_result(int rank) {
  std::deque<StepResult>& results = ranks_[rank].results;
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, step_limit_, [&] { return failure_ || !results.empty(); })) {
    lock.unlock();
    fail(fmt::format("{} has not ended a step within {} s", name(rank), step_limit_.count()));
    lock.lock();
  }
  throw_if_failed();
  StepResult result = std::move(results.front());
  results.pop_front();
  return result;
}

void Ranks::copy(int rank, order::Copy copy, Copied on_copied) {
  {
    const std::scoped_lock lock(mutex_);
    throw_if_failed();
    ranks_[rank].copies.push_back(std::move(on_copied));
  }
  send(rank, encode_order(std::move(copy)));
}

}  // namespace quire::cluster
