#include "serving/transfer/transfers.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/module.h"

namespace quire::serving::transfer {
namespace {

constexpr Module kUcx{"ucx", "--kv-transfer-config", "libucx-dev"};

std::string random_name() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

std::unique_ptr<cluster::Messenger> open_messenger(const TransferOptions& options,
                                                   const cluster::Messenger::Handler& handler) {
  auto& open = kUcx.load<cluster::OpenMessenger>();
  if (!options.leases) return std::unique_ptr<cluster::Messenger>(open({}, nullptr));
  try {
    return std::unique_ptr<cluster::Messenger>(
        open(cluster::Address::resolve(options.host, options.port), handler));
  } catch (const Error& fault) {
    throw Error(
        "{}. VLLM_NIXL_SIDE_CHANNEL_HOST and VLLM_NIXL_SIDE_CHANNEL_PORT say where to listen",
        fault.what());
  }
}

}  // namespace

Transfers::Transfers(TransferOptions options, CacheIdentity identity)
    : options_(std::move(options)),
      identity_(std::move(identity)),
      lessor_(*thread_, identity_, options_.lease_time),
      messenger_(open_messenger(options_,
                                thread_->relay([this](const cluster::Bytes& call,
                                                      const cluster::Messenger::Respond& respond) {
                                  is_ready_.wait();
                                  lessor_.answer(call, respond, messenger_->buffers);
                                }))),
      puller_(*thread_, *messenger_, identity_, options_.recomputes) {
  if (options_.engine_id.empty()) options_.engine_id = random_name();
  if (options_.leases)
    log::info("Offering the cache of prompts at {}:{}", options_.host, messenger_->port());
  is_ready_.count_down();
}

Transfers::~Transfers() { thread_.reset(); }

Lease Transfers::grant(engine::Engine& engine, RequestId id, const Prefix& prefix, int tokens) {
  Lease lease{options_.host, messenger_->port(), random_name(), tokens, options_.engine_id};
  if (tokens > 0) {
    thread_->add([this, &engine, id, name = lease.id, digest = prefix.digest(tokens)] {
      lessor_.grant(name, engine, id, digest);
    });
  }
  return lease;
}

std::optional<Puller::Source> Transfers::locate(const Lease& lease, const Prefix& prefix) const {
  if (lease.tokens == 0) return std::nullopt;
  const std::vector<std::string>& allowed = options_.allowed_hosts;
  if (!allowed.empty() && std::ranges::count(allowed, lease.host) == 0)
    throw RequestError("leased", "remote_host is not among this server's allowed_hosts.");
  std::string fault = "its lease is for a longer prompt";
  try {
    if (lease.tokens < std::ssize(prefix.prompt))
      return Puller::Source{cluster::Address::resolve(lease.host, lease.port), lease.id,
                            prefix.digest(lease.tokens)};
  } catch (const Error& unknown) {
    fault = unknown.what();
  }
  fault = describe_failure(lease.host, fault);
  if (!options_.recomputes) throw RequestError("leased", "{}", fault);
  log::warning("{} Computing it again", fault);
  return std::nullopt;
}

void Transfers::expect(engine::Engine& engine, RequestId id, Puller::Source source) {
  thread_->add(
      [this, &engine, id, source = std::move(source)] { puller_.expect(engine, id, source); });
}

void Transfers::pull(engine::Pull pull) {
  thread_->add([this, pull = std::move(pull)]() mutable { puller_.pull(std::move(pull)); });
}

void Transfers::abandon(RequestId id) {
  thread_->add([this, id] { puller_.abandon(id); });
}

void Transfers::set_model(const Digest& model) {
  thread_->add([this, model] { identity_.model = model; });
}

}  // namespace quire::serving::transfer
