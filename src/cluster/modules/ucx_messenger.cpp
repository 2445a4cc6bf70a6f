// A call and its reply are active messages with one number. UCX chooses the transport, and moves a
// large reply straight into its buffer.

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <poll.h>
#include <ucp/api/ucp.h>

#include "base/error.h"
#include "base/module.h"
#include "cluster/messenger.h"

namespace quire::cluster {
namespace {

using Clock = std::chrono::steady_clock;
using Number = uint64_t;

using Kind = unsigned;
constexpr Kind kCall = 0;
constexpr Kind kReply = 1;

void expect(ucs_status_t status, std::string_view doing) {
  if (status != UCS_OK) throw Error("UCX failed while {}: {}", doing, ucs_status_string(status));
}

template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>,
                              decltype([](Handle handle) { kDestroy(handle); })>;

class UcxMessenger final : public Messenger {
 public:
  UcxMessenger(const Address& own, Handler handler) : handler_(std::move(handler)) {
    const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES,
                                .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
    ucp_config_t* config = nullptr;
    expect(ucp_config_read(nullptr, nullptr, &config), "reading its settings");
    ucp_config_modify(config, "CM_REUSEADDR", "y");
    ucp_context_h context = nullptr;
    const ucs_status_t status = ucp_init(&features, config, &context);
    ucp_config_release(config);
    expect(status, "starting");
    context_.reset(context);

    const ucp_worker_params_t mode{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_worker_h worker = nullptr;
    expect(ucp_worker_create(context, &mode, &worker), "starting");
    worker_.reset(worker);
    expect(ucp_worker_get_efd(worker, &events_), "starting");
    handle<&UcxMessenger::take_call>(kCall);
    handle<&UcxMessenger::take_reply>(kReply);
    if (handler_) listen(own);
    thread_ = std::thread([this] { run(); });
  }

  ~UcxMessenger() override {
    post([this] { is_running_ = false; });
    thread_.join();
  }

  uint16_t port() const override { return port_; }

  void call(Call call) override {
    post([this, call = std::move(call)]() mutable { begin(std::move(call)); });
  }

 private:
  struct Peer {
    Number serial;     // An endpoint's address may be used again.
    std::string name;  // Empty if it has connected to this.
  };

  struct Open {
    Call call;
    ucp_ep_h endpoint;
    Clock::time_point deadline;
  };

  // What must last until UCX has done with it.
  struct Transfer {
    UcxMessenger* messenger;
    Number number;
    Bytes bytes;
  };

  template <auto kTake>
  void handle(Kind kind) {
    const ucp_am_handler_param_t handler{
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
        .id = kind,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb =
            [](void* self, const void* header, size_t header_bytes, void* data, size_t bytes,
               const ucp_am_recv_param_t* about) {
              Number number = 0;
              if (header_bytes != sizeof number) return UCS_OK;
              std::memcpy(&number, header, sizeof number);
              (static_cast<UcxMessenger*>(self)->*kTake)(number, static_cast<std::byte*>(data),
                                                         bytes, *about);
              return UCS_OK;
            },
        .arg = this};
    expect(ucp_worker_set_am_recv_handler(worker_.get(), &handler), "starting");
  }

  void listen(const Address& own) {
    const auto on_request = [](ucp_conn_request_h request, void* self) {
      static_cast<UcxMessenger*>(self)->connect(
          {.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request}, "");
    };
    const ucp_listener_params_t where{
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = {own.get(), own.size},
        .conn_handler = {on_request, this}};
    ucp_listener_h listener = nullptr;
    expect(ucp_listener_create(worker_.get(), &where, &listener), "listening at " + own.text());
    listener_.reset(listener);
    ucp_listener_attr_t bound{.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    expect(ucp_listener_query(listener, &bound), "listening");
    port_ = Address{bound.sockaddr}.port();
  }

  void post(std::function<void()> job) {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
    ucp_worker_signal(worker_.get());
  }

  bool run_jobs() {
    std::unique_lock lock(mutex_);
    const std::vector<std::function<void()>> jobs = std::exchange(jobs_, {});
    lock.unlock();
    for (const auto& job : jobs) job();
    return !jobs.empty();
  }

  void run() {
    while (is_running_) {
      end_overdue();
      if (run_jobs() || ucp_worker_progress(worker_.get()) != 0 ||
          ucp_worker_arm(worker_.get()) != UCS_OK || run_jobs())
        continue;
      pollfd watched{events_, POLLIN};
      poll(&watched, 1, open_.empty() ? -1 : 100);
    }
    while (!peers_.empty()) drop(peers_.begin()->first, "this instance is stopping");
    while (ucp_worker_progress(worker_.get()) != 0) continue;
  }

  // Null if it cannot even be tried.
  ucp_ep_h connect(ucp_ep_params_t params, std::string name) {
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = {[](void* self, ucp_ep_h endpoint, ucs_status_t status) {
                            static_cast<UcxMessenger*>(self)->drop_soon(endpoint, status);
                          },
                          this};
    ucp_ep_h endpoint = nullptr;
    if (ucp_ep_create(worker_.get(), &params, &endpoint) != UCS_OK) return nullptr;
    peers_[endpoint] = {++last_number_, std::move(name)};
    return endpoint;
  }

  bool is_current(ucp_ep_h endpoint, Number serial) const {
    const auto peer = peers_.find(endpoint);
    return peer != peers_.end() && peer->second.serial == serial;
  }

  // An endpoint may not be closed within a callback.
  void drop_soon(ucp_ep_h endpoint, ucs_status_t status) {
    const auto peer = peers_.find(endpoint);
    if (peer == peers_.end()) return;
    post([this, endpoint, status, serial = peer->second.serial] {
      if (is_current(endpoint, serial)) drop(endpoint, ucs_status_string(status));
    });
  }

  void drop(ucp_ep_h endpoint, const std::string& reason) {
    peers_.erase(endpoint);
    std::vector<Number> lost;
    for (const auto& [number, open] : open_) {
      if (open.endpoint == endpoint) lost.push_back(number);
    }
    for (const Number number : lost) finish(number, {.fault = reason});
    const ucp_request_param_t force{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                    .flags = UCP_EP_CLOSE_FLAG_FORCE};
    if (void* request = ucp_ep_close_nbx(endpoint, &force); UCS_PTR_IS_PTR(request))
      ucp_request_free(request);
  }

  // A peer that leaves one call unanswered is given up, so that the next starts afresh.
  void end_overdue() {
    const Clock::time_point now = Clock::now();
    const auto late =
        std::ranges::find_if(open_, [&](const auto& entry) { return entry.second.deadline < now; });
    if (late != open_.end()) drop(late->second.endpoint, "it has stopped answering");
  }

  void finish(Number number, Outcome outcome) {
    if (const auto open = open_.extract(number)) open.mapped().call.done(std::move(outcome));
  }

  void begin(Call call) {
    const std::string name = call.peer.text();
    const auto known =
        std::ranges::find(peers_, name, [](const auto& entry) { return entry.second.name; });
    ucp_ep_h endpoint =
        known != peers_.end()
            ? known->first
            : connect({.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                       .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                       .sockaddr = {call.peer.get(), call.peer.size}},
                      name);
    if (endpoint == nullptr) return call.done({.fault = "it cannot be reached"});
    const Number number = ++last_number_;
    const Clock::time_point deadline = Clock::now() + call.patience;
    Bytes message = std::move(call.message);
    open_.emplace(number, Open{std::move(call), endpoint, deadline});
    send(endpoint, kCall, number, std::move(message));
  }

  // If it fails, the endpoint has, and that is told apart.
  void send(ucp_ep_h endpoint, Kind kind, Number number, Bytes bytes) {
    auto* transfer = new Transfer{this, number, std::move(bytes)};
    const ucp_request_param_t params{
        .op_attr_mask =
            UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_FLAGS,
        .flags = kind == kCall ? unsigned{UCP_AM_SEND_FLAG_REPLY | UCP_AM_SEND_FLAG_EAGER} : 0,
        .cb = {.send =
                   [](void* request, ucs_status_t, void* sent) {
                     const std::unique_ptr<Transfer> done(static_cast<Transfer*>(sent));
                     done->messenger->buffers.give(std::move(done->bytes));
                     ucp_request_free(request);
                   }},
        .user_data = transfer};
    if (!UCS_PTR_IS_PTR(ucp_am_send_nbx(endpoint, kind, &transfer->number, sizeof number,
                                        transfer->bytes.data(), transfer->bytes.size(), &params)))
      delete transfer;
  }

  void take_call(Number number, std::byte* data, size_t bytes, const ucp_am_recv_param_t& about) {
    const bool is_sound = (about.recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0 &&
                          (about.recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0 &&
                          bytes <= kMostCallBytes;
    if (!handler_ || !is_sound || !peers_.contains(about.reply_ep)) return;
    handler_({data, data + bytes}, [this, number, endpoint = about.reply_ep,
                                    serial = peers_.at(about.reply_ep).serial](Bytes reply) {
      post([this, number, endpoint, serial, reply = std::move(reply)]() mutable {
        if (is_current(endpoint, serial)) send(endpoint, kReply, number, std::move(reply));
      });
    });
  }

  void take_reply(Number number, std::byte* data, size_t bytes, const ucp_am_recv_param_t& about) {
    const auto open = open_.find(number);
    if (open == open_.end()) return;
    if (bytes > open->second.call.most_reply_bytes)
      return finish(number, {.fault = "its reply is too long"});
    if ((about.recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0)
      return finish(number, {{data, data + bytes}});

    static constexpr auto kEnd = [](void* received, ucs_status_t status) {
      const std::unique_ptr<Transfer> transfer(static_cast<Transfer*>(received));
      transfer->messenger->finish(transfer->number,
                                  status == UCS_OK ? Outcome{std::move(transfer->bytes)}
                                                   : Outcome{.fault = ucs_status_string(status)});
    };
    auto* transfer = new Transfer{this, number, buffers.take(bytes)};
    const ucp_request_param_t params{
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb = {.recv_am =
                   [](void* request, ucs_status_t status, size_t, void* received) {
                     kEnd(received, status);
                     ucp_request_free(request);
                   }},
        .user_data = transfer};
    void* request =
        ucp_am_recv_data_nbx(worker_.get(), data, transfer->bytes.data(), bytes, &params);
    if (!UCS_PTR_IS_PTR(request)) kEnd(transfer, UCS_PTR_STATUS(request));
  }

  Handler handler_;
  std::map<ucp_ep_h, Peer> peers_;
  std::map<Number, Open> open_;
  Number last_number_ = 0;
  bool is_running_ = true;

  std::mutex mutex_;
  std::vector<std::function<void()>> jobs_;

  // These come after all that their callbacks use.
  Owned<ucp_context_h, ucp_cleanup> context_;
  Owned<ucp_worker_h, ucp_worker_destroy> worker_;
  Owned<ucp_listener_h, ucp_listener_destroy> listener_;
  int events_ = -1;
  uint16_t port_ = 0;
  std::thread thread_;
};

}  // namespace

QUIRE_MODULE_ENTRY Messenger* quire_ucx(const Address& own, const Messenger::Handler& handler) {
  return new UcxMessenger(own, handler);
}

}  // namespace quire::cluster
