#include "serving/transfer/lessor.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace quire::serving::transfer {
namespace {

// Instances that each wait for room that the other's leases take would otherwise wait for ever.
constexpr int kMostLeaseTimes = 20;
constexpr auto kLapsed = "its lease has lapsed, or has been used";

}  // namespace

void Lessor::grant(const std::string& id, engine::Engine& engine, RequestId request,
                   const Digest& prefix) {
  const Clock::time_point now = Clock::now();
  leases_[id] = {&engine, request, prefix, now, now + lease_time_};
  end_if_lapsed(id);
}

void Lessor::end_if_lapsed(const std::string& id) {
  const auto lease = leases_.find(id);
  if (lease == leases_.end()) return;
  const Clock::duration left = lease->second.lapses - Clock::now();
  if (left > Clock::duration::zero()) return thread_.add([this, id] { end_if_lapsed(id); }, left);
  log::warning("A lease has lapsed: no instance has taken the prompt that was computed for it");
  end(id);
}

void Lessor::end(const std::string& id) {
  if (const auto lease = leases_.extract(id))
    lease.mapped().engine->end_lease(lease.mapped().request);
}

Lessor::Entry& Lessor::find(const Ask& ask) {
  if (ask.layout != identity_.layout)
    throw Error("its cache has another layout: {}, and not {}", identity_.layout, ask.layout);
  if (ask.model != identity_.model) throw Error("it serves another model");
  const auto lease = leases_.find(ask.lease);
  if (lease == leases_.end()) throw Error("{}", kLapsed);
  if (ask.prefix != lease->second.prefix)
    throw Error("its lease is for another prompt, cache_salt or adapter");
  return lease->second;
}

void Lessor::answer(const cluster::Bytes& call, const cluster::Messenger::Respond& respond,
                    cluster::SpareBuffers& buffers) {
  try {
    Ask ask = decode_ask(call);
    if (ask.kind == Ask::Kind::release) {
      end(ask.lease);
      return respond(room_for_pages(0, buffers));
    }
    Entry& entry = find(ask);
    entry.lapses =
        std::min(Clock::now() + lease_time_, entry.granted + kMostLeaseTimes * lease_time_);
    if (ask.kind == Ask::Kind::read) return read(entry, std::move(ask), respond, buffers);
    respond(renewal(lease_time_));
  } catch (const Error& fault) {
    respond(refusal(fault.what()));
  }
}

void Lessor::read(const Entry& entry, Ask ask, const cluster::Messenger::Respond& respond,
                  cluster::SpareBuffers& buffers) {
  if (ask.parts.size() > identity_.pages_in_piece())
    throw Error("too many pages were asked for at once");
  const size_t bytes = ask.parts.size() * identity_.page_bytes;
  const auto reply = std::make_shared<cluster::Bytes>(room_for_pages(bytes, buffers));
  entry.engine->export_pages(entry.request, std::move(ask.parts), std::span(*reply).first(bytes),
                             thread_.relay([reply, respond](bool was_moved) {
                               respond(was_moved ? std::move(*reply) : refusal(kLapsed));
                             }));
}

}  // namespace quire::serving::transfer
