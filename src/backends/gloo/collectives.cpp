#include "backends/cpu/collectives.h"

#include <chrono>

#include <gloo/allgather.h>
#include <gloo/alltoall.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/types.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/module.h"

namespace quire::cpu {
namespace {

// The front finds out sooner if a rank is lost, and a step may take any time.
constexpr std::chrono::hours kPatience{24 * 20};
constexpr uint8_t kHandOverSlot = 0x7f;

class Store final : public gloo::rendezvous::Store {
 public:
  Store(const std::string& group, Rendezvous& rendezvous)
      : prefix_(group + '/'), rendezvous_(rendezvous) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    rendezvous_.put(prefix_ + key, data);
  }
  std::vector<char> get(const std::string& key) override { return rendezvous_.get(prefix_ + key); }

  using gloo::rendezvous::Store::wait;
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }

 private:
  std::string prefix_;
  Rendezvous& rendezvous_;
};

template <typename Call>
void attempt(const char* doing, const Call& call) {
  try {
    call();
  } catch (const std::exception& fault) {
    throw Error("Gloo failed while {}: {}", doing, fault.what());
  }
}

class GlooCollectives final : public Collectives {
 public:
  GlooCollectives(const std::string& group, int rank, int size, Rendezvous& rendezvous)
      : context_(std::make_shared<gloo::rendezvous::Context>(rank, size)) {
    attempt("connecting ranks", [&] {
      gloo::transport::tcp::attr address;
      address.iface = environment("GLOO_SOCKET_IFNAME").value_or("");
      if (address.iface.empty()) address.hostname = rendezvous.own_address();
      std::shared_ptr<gloo::transport::Device> device = gloo::transport::tcp::CreateDevice(address);
      Store store(group, rendezvous);
      context_->setTimeout(kPatience);
      context_->connectFullMesh(store, device);
    });
  }

  void gather(std::span<float> parts) override {
    attempt("gathering", [&] {
      gloo::AllgatherOptions options(context_);
      options.setOutput(parts.data(), parts.size());
      gloo::allgather(options);
    });
  }

  void exchange(std::span<float> parts, std::span<float> received) override {
    attempt("exchanging", [&] {
      gloo::AlltoallOptions options(context_);
      options.setInput(parts.data(), parts.size());
      options.setOutput(received.data(), received.size());
      gloo::alltoall(options);
    });
  }

  void send(std::span<float> data, int rank) override {
    attempt("sending to the next stage", [&] {
      const auto buffer = context_->createUnboundBuffer(data.data(), data.size_bytes());
      buffer->send(rank, gloo::Slot::build(kHandOverSlot, 0));
      buffer->waitSend();
    });
  }

  void receive(std::span<float> data, int rank) override {
    attempt("receiving from the stage before", [&] {
      const auto buffer = context_->createUnboundBuffer(data.data(), data.size_bytes());
      buffer->recv(rank, gloo::Slot::build(kHandOverSlot, 0));
      buffer->waitRecv();
    });
  }

 private:
  std::shared_ptr<gloo::rendezvous::Context> context_;
};

}  // namespace

QUIRE_MODULE_ENTRY Collectives* quire_gloo(const std::string& group, int rank, int size,
                                           Rendezvous& rendezvous) {
  return new GlooCollectives(group, rank, size, rendezvous);
}

}  // namespace quire::cpu
