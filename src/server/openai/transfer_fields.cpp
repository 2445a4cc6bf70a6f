#include "server/openai/transfer_fields.h"

#include <nlohmann/json.hpp>

namespace quire::server::openai {
namespace {

constexpr auto kName = "kv_transfer_params";
constexpr auto kPath = "kv_transfer_params.";
constexpr int kMostNameBytes = 255;

serving::Lease read_lease(const Json& value) {
  serving::Lease lease;
  int port = 0;
  read_fields(value,
              {required(field("remote_host", lease.host, kind::text(kMostNameBytes), "")),
               required(field("remote_port", port, kind::integer(1, UINT16_MAX), "")),
               required(field("remote_request_id", lease.id, kind::text(kMostNameBytes), "")),
               required(field("remote_num_tokens", lease.tokens, kind::integer(0), ""))},
              kPath);
  lease.port = static_cast<uint16_t>(port);
  return lease;
}

}  // namespace

Field transfer_field(serving::Request& request) {
  const auto read = [&request](const Json& value) {
    kind::expect_type(value.is_object(), value);
    bool pulls = false;
    read_fields(value,
                {field("do_remote_decode", request.leases, kind::boolean(), ""),
                 field("do_remote_prefill", pulls, kind::boolean(), "")},
                kPath);
    if (pulls) request.leased = read_lease(value);
  };
  return {.name = kName,
          .values = "an object",
          .meaning = "For [disaggregated serving](disaggregation.md). A router sets it.",
          .read = read,
          .schema =
              R"({"type":"object","properties":{"do_remote_decode":{"type":["boolean","null"]},)"
              R"("do_remote_prefill":{"type":["boolean","null"]}}})"};
}

void write_transfer(JsonWriter& json, const std::optional<serving::Lease>& lease,
                    const serving::ModelInfo& model) {
  if (!lease) return json.member(kName, nullptr);
  json.key(kName).object([&] {
    json.member("do_remote_prefill", true);
    json.member("do_remote_decode", false);
    // Routers pass these on unread. The lease knows its own pages.
    json.key("remote_block_ids").array([&] {
      json.array([&] {
        for (int block = 0; block < lease->tokens / model.scheduler.limits.page_size; ++block)
          json.value(block);
      });
    });
    json.member("remote_engine_id", lease->engine_id);
    json.member("remote_request_id", lease->id);
    json.member("remote_host", lease->host);
    json.member("remote_port", int{lease->port});
    json.member("remote_num_tokens", lease->tokens);
    json.member("tp_size", model.partition.tensor_ranks);
  });
}

}  // namespace quire::server::openai
