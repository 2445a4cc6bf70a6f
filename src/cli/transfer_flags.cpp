#include "cli/transfer_flags.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/log.h"
#include "cli/flags/values.h"
#include "models/config.h"

namespace quire::cli {
namespace {

using models::Config;

constexpr double kLongestLease = 3600;

std::optional<Config> read_config(const std::string& text, const char* flag) {
  if (text.empty() || text == "{}") return std::nullopt;
  return Config::from(parse_json(text), flag);
}

void read_extras(const Config& extras, serving::TransferOptions& options) {
  for (const std::string& key : extras.keys()) {
    if (key == "kv_lease_duration") {
      const double seconds = extras.positive(key);
      if (seconds > kLongestLease)
        extras.refuse(key, fmt::format("it must be at most {} seconds", kLongestLease));
      options.lease_time = std::chrono::milliseconds(static_cast<int64_t>(1000 * seconds));
    } else if (key == "allowed_hosts") {
      options.allowed_hosts = extras.find<std::vector<std::string>>(key).value_or(Words{});
      if (options.allowed_hosts.empty()) extras.refuse(key, "it must name at least one");
    } else {
      log::warning("Ignoring {} in kv_connector_extra_config: it has no meaning in Quire", key);
    }
  }
}

serving::TransferOptions read_transfer(const Config& config, serving::TransferOptions options) {
  config.allow_only({"kv_connector", "kv_role", "engine_id", "kv_load_failure_policy",
                     "kv_connector_extra_config",
                     // These tune vLLM's own machinery.
                     "kv_buffer_device", "kv_buffer_size", "kv_rank", "kv_parallel_size", "kv_ip",
                     "kv_port"});
  if (config.find<std::string>("kv_connector") != "NixlConnector")
    config.refuse("kv_connector",
                  "Quire has only NixlConnector. For host memory, use --kv-offloading-size");
  const auto role = config.find<std::string>("kv_role");
  if (role != "kv_producer" && role != "kv_consumer" && role != "kv_both")
    config.refuse("kv_role", "it must be kv_producer, kv_consumer or kv_both");
  const auto policy = config.find<std::string>("kv_load_failure_policy").value_or("fail");
  if (policy != "fail" && policy != "recompute")
    config.refuse("kv_load_failure_policy", "it must be fail or recompute");
  options.leases = role != "kv_consumer";
  options.recomputes = policy == "recompute";
  options.engine_id = config.find<std::string>("engine_id").value_or("");
  if (const auto extras = config.find<Config>("kv_connector_extra_config"))
    read_extras(*extras, options);
  return options;
}

std::optional<serving::EventOptions> read_events(const Config& config,
                                                 serving::EventOptions options) {
  config.allow_only({"enable_kv_cache_events", "publisher", "endpoint", "replay_endpoint", "topic",
                     "buffer_steps", "hwm", "max_queue_size"});
  const auto kind = config.find<std::string>("publisher").value_or("zmq");
  if (kind != "zmq" && kind != "null") config.refuse("publisher", "it must be zmq or null");
  if (kind == "null" || !config.flag("enable_kv_cache_events")) return std::nullopt;
  cluster::PublisherOptions& publisher = options.publisher;
  publisher = {config.find<std::string>("endpoint").value_or(publisher.endpoint),
               config.find<std::string>("replay_endpoint").value_or(""),
               config.find<std::string>("topic").value_or(""),
               config.bounded("buffer_steps", 1 << 30, publisher.kept_messages),
               config.count("hwm", publisher.queued_messages)};
  return options;
}

}  // namespace

FlagGroup TransferFlags::group() {
  return {
      "Disaggregation",
      {
          {"--kv-transfer-config", json_object(transfer_config_),
           "Hand the cache of a prompt to another instance, or take it from one. Its main keys are "
           "kv_connector, kv_role and kv_load_failure_policy."},
          {"--kv-events-config", json_object(events_config_),
           "Publish what enters and leaves the cache. Its main keys are enable_kv_cache_events and "
           "endpoint."},
          {"", any_text(transfer_.host, "HOST"),
           "Where an instance offers its cache, as its peers name it.",
           "VLLM_NIXL_SIDE_CHANNEL_HOST"},
          {"", integer(transfer_.port, 0), "And the port. 0 takes a free one.",
           "VLLM_NIXL_SIDE_CHANNEL_PORT"},
          {"", any_text(events_.hash_seed, "TEXT"), "The root of the hashes in KV events.",
           "PYTHONHASHSEED"},
      }};
}

void TransferFlags::finish(serving::Options& options) const {
  try {
    if (const auto config = read_config(transfer_config_, "--kv-transfer-config"))
      options.transfer = read_transfer(*config, transfer_);
    if (const auto config = read_config(events_config_, "--kv-events-config"))
      options.events = read_events(*config, events_);
  } catch (const Error& fault) {
    throw UsageError("{}", fault.what());
  }
}

}  // namespace quire::cli
