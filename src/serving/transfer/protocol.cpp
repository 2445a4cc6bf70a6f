#include "serving/transfer/protocol.h"

#include "cluster/wire.h"

namespace quire::serving::transfer {
namespace {

constexpr std::byte kGranted{0};
constexpr std::byte kRefused{1};

}  // namespace

Prefix::Prefix(const engine::Request& request)
    : prompt(request.prompt),
      salt(request.cache_salt),
      adapter(request.adapter ? request.adapter->contents : Digest{}),
      media(request.media) {}

Digest Prefix::digest(int tokens) const {
  Sha256 hash;
  media.hash({0, tokens}, hash);
  return hash.update(cluster::encode(std::pair(salt, adapter)))
      .update(std::as_bytes(std::span(prompt).first(tokens + 1)))
      .finish();
}

cluster::Bytes encode(const Ask& ask) { return cluster::encode(ask); }

Ask decode_ask(std::span<const std::byte> bytes) { return cluster::decode<Ask>(bytes); }

cluster::Bytes room_for_pages(size_t bytes, cluster::SpareBuffers& buffers) {
  cluster::Bytes reply = buffers.take(bytes + 1);
  reply.back() = kGranted;
  return reply;
}

cluster::Bytes renewal(std::chrono::milliseconds lease_time) {
  cluster::Bytes reply = cluster::encode(int64_t{lease_time.count()});
  reply.push_back(kGranted);
  return reply;
}

cluster::Bytes refusal(std::string_view reason) {
  cluster::Bytes reply;
  append(reply, std::as_bytes(std::span(reason)));
  reply.push_back(kRefused);
  return reply;
}

void open_reply(cluster::Bytes& reply) {
  if (reply.empty()) throw Error("its reply is empty");
  const std::byte verdict = reply.back();
  reply.pop_back();
  if (verdict != kGranted)
    throw Error("{:.1000}",
                std::string_view(reinterpret_cast<const char*>(reply.data()), reply.size()));
}

std::chrono::milliseconds read_renewal(std::span<const std::byte> opened) {
  return std::chrono::milliseconds(cluster::decode<int64_t>(opened));
}

std::string describe_failure(std::string_view peer, std::string_view reason) {
  return fmt::format("The prompt's cache could not be taken from {}: {}.", peer, reason);
}

}  // namespace quire::serving::transfer
