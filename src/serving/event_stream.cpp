#include "serving/event_stream.h"

#include <chrono>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/module.h"
#include "base/strings.h"

namespace quire::serving {
namespace {

constexpr Module kZmq{"zmq", "KV events", "libzmq3-dev"};

std::string endpoint_of(const std::string& first, int replica) {
  if (first.empty() || replica == 0) return first;
  if (!first.starts_with("tcp://")) return fmt::format("{}_dp{}", first, replica);
  const size_t colon = first.rfind(':');
  const auto port = to_number<uint16_t>(std::string_view(first).substr(colon + 1));
  if (!port)
    throw Error("each replica publishes KV events on the next port, and {} names none", first);
  return fmt::format("{}:{}", first.substr(0, colon), *port + replica);
}

Json describe(const engine::BlockEvent& event, int block_tokens) {
  using enum engine::BlockEvent::Kind;
  const char* medium = event.on_host ? "CPU" : "GPU";  // That is the device, whatever it is.
  if (event.kind == cleared) return {{"type", "AllBlocksCleared"}};
  if (event.kind == removed)
    return {{"type", "BlockRemoved"}, {"block_hashes", event.hashes}, {"medium", medium}};
  return {{"type", "BlockStored"},
          {"block_hashes", event.hashes},
          {"parent_block_hash", event.parent ? Json(*event.parent) : Json()},
          {"token_ids", event.tokens},
          {"block_size", block_tokens},
          {"lora_id", nullptr},
          {"medium", medium},
          {"lora_name", event.adapter.empty() ? Json() : Json(event.adapter)}};
}

}  // namespace

EventStream::EventStream(const cluster::PublisherOptions& options, int replicas, int block_tokens)
    : block_tokens_(block_tokens) {
  for (int replica = 0; replica < replicas; ++replica) {
    cluster::PublisherOptions own = options;
    own.endpoint = endpoint_of(options.endpoint, replica);
    own.replay_endpoint = endpoint_of(options.replay_endpoint, replica);
    publishers_.emplace_back(kZmq.load<cluster::OpenPublisher>()(own));
  }
}

void EventStream::publish(int replica, std::span<const engine::BlockEvent> events) {
  Json list = Json::array();
  for (const engine::BlockEvent& event : events) list.push_back(describe(event, block_tokens_));
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  publishers_[replica]->publish(
      Json::to_msgpack(Json::array({now.count(), std::move(list), replica})));
}

}  // namespace quire::serving
