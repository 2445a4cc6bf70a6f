#include "serving/transfer/puller.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace quire::serving::transfer {
namespace {

using std::chrono::milliseconds;

constexpr int kMostPiecesUnderWay = 6;
constexpr size_t kMostRefusalBytes = 4096;
// Together they bound how long a silent peer goes unnoticed.
constexpr milliseconds kLongestRenewalPause{2000};
constexpr milliseconds kAnswerTime{5000};
// A read waits for the peer's step to end.
constexpr milliseconds kReadTime{30'000};

}  // namespace

void Puller::ask(const Source& source, Ask::Kind kind, std::vector<int> parts,
                 std::function<void(Outcome)> then) {
  const size_t most_bytes = parts.size() * identity_.page_bytes + kMostRefusalBytes;
  const auto opened = [then = std::move(then)](Outcome outcome) {
    try {
      if (!outcome.fault) open_reply(outcome.reply);
    } catch (const Error& fault) {
      outcome.fault = fault.what();
    }
    then(std::move(outcome));
  };
  messenger_.call({source.peer,
                   encode({kind, source.lease, identity_.model, identity_.layout, source.prefix,
                           std::move(parts)}),
                   most_bytes, kind == Ask::Kind::read ? kReadTime : kAnswerTime,
                   thread_.relay(opened)});
}

void Puller::expect(engine::Engine& engine, RequestId id, Source source) {
  pulls_[id] = {&engine, std::move(source)};
  renew(id);
}

void Puller::renew(RequestId id) {
  const auto entry = pulls_.find(id);
  if (entry == pulls_.end()) return;
  ask(entry->second.source, Ask::Kind::renew, {}, [this, id](const Outcome& outcome) {
    if (outcome.fault) return fail(id, *outcome.fault);
    try {
      const milliseconds pause =
          std::clamp(read_renewal(outcome.reply) / 3, milliseconds(20), kLongestRenewalPause);
      thread_.add([this, id] { renew(id); }, pause);
      if (const auto open = pulls_.find(id); open != pulls_.end())
        open->second.engine->allow_pull(id);
    } catch (const Error& fault) {
      fail(id, fault.what());
    }
  });
}

void Puller::pull(engine::Pull pull) {
  const auto found = pulls_.find(pull.id);
  if (found == pulls_.end()) return;
  if (pull.parts.empty()) return end(pull.id, true, std::nullopt);
  Entry& entry = found->second;
  entry.parts = std::move(pull.parts);
  entry.parts_left = static_cast<int>(entry.parts.size());
  const std::string peer = entry.source.peer.text();
  const auto most = static_cast<int>(identity_.pages_in_piece());
  for (int first = 0; first < entry.parts_left; first += most)
    lanes_[peer].waiting.push_back({pull.id, {first, std::min(most, entry.parts_left - first)}});
  advance(peer);
}

void Puller::advance(const std::string& peer) {
  Lane& lane = lanes_[peer];
  for (; lane.under_way < kMostPiecesUnderWay && !lane.waiting.empty(); lane.waiting.pop_front()) {
    const Piece piece = lane.waiting.front();
    const auto entry = pulls_.find(piece.id);
    if (entry == pulls_.end()) continue;
    const std::span parts = piece.parts.of(entry->second.parts);
    ++lane.under_way;
    ask(entry->second.source, Ask::Kind::read, {parts.begin(), parts.end()},
        [this, peer, piece](Outcome outcome) { take(peer, piece, std::move(outcome)); });
  }
  if (lane.under_way == 0) lanes_.erase(peer);
}

void Puller::take(const std::string& peer, Piece piece, Outcome outcome) {
  if (!outcome.fault && outcome.reply.size() != piece.parts.count * identity_.page_bytes)
    outcome.fault = "its pages are of another size";
  if (outcome.fault) fail(piece.id, *outcome.fault);
  const auto entry = pulls_.find(piece.id);
  if (entry == pulls_.end()) return end_piece(peer, piece, false);
  const auto pages = std::make_shared<cluster::Bytes>(std::move(outcome.reply));
  entry->second.engine->import_pages(piece.id, piece.parts, *pages,
                                     thread_.relay([this, peer, piece, pages](bool was_moved) {
                                       messenger_.buffers.give(std::move(*pages));
                                       end_piece(peer, piece, was_moved);
                                     }));
}

void Puller::end_piece(const std::string& peer, Piece piece, bool was_moved) {
  if (const auto entry = pulls_.find(piece.id); entry != pulls_.end()) {
    entry->second.parts_left -= piece.parts.count;
    if (!was_moved || entry->second.parts_left == 0) end(piece.id, was_moved, std::nullopt);
  }
  --lanes_[peer].under_way;
  advance(peer);
}

void Puller::fail(RequestId id, std::string_view reason) {
  const auto entry = pulls_.find(id);
  if (entry == pulls_.end()) return;
  const std::string fault = describe_failure(entry->second.source.peer.text(), reason);
  log::warning("{} {}", fault, recomputes_ ? "Computing it again" : "The request has failed");
  end(id, false, recomputes_ ? std::nullopt : std::optional(fault));
}

void Puller::end(RequestId id, bool succeeded, std::optional<std::string> fault) {
  const auto entry = pulls_.extract(id);
  if (!entry) return;
  entry.mapped().engine->end_pull(id, succeeded, std::move(fault));
  ask(entry.mapped().source, Ask::Kind::release, {}, [](const Outcome&) {});
}

}  // namespace quire::serving::transfer
