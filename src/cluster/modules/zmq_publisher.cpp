#include <cerrno>
#include <deque>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <thread>
#include <utility>

#include <endian.h>
#include <zmq.h>

#include "base/error.h"
#include "base/module.h"
#include "cluster/publisher.h"

namespace quire::cluster {
namespace {

using Frame = std::string_view;
using Handle = std::unique_ptr<void, int (*)(void*)>;

constexpr uint64_t kEndOfReplay = ~uint64_t{0};

template <typename T>
Frame frame_of(std::span<const T> elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size_bytes()};
}

void send(const Handle& socket, std::initializer_list<Frame> frames) {
  for (const Frame& frame : frames)
    zmq_send(socket.get(), frame.data(), frame.size(),
             &frame == frames.end() - 1 ? 0 : ZMQ_SNDMORE);
}

// Empty once the context is shut down. A frame is cut to a length that any true one has.
std::vector<std::string> receive(const Handle& socket) {
  std::vector<std::string> frames;
  for (int more = 1; more != 0;) {
    std::string frame(256, '\0');
    const int length = zmq_recv(socket.get(), frame.data(), frame.size(), 0);
    if (length < 0 && errno == EINTR) continue;
    if (length < 0) return {};
    frames.push_back(frame.substr(0, length));
    size_t size = sizeof more;
    zmq_getsockopt(socket.get(), ZMQ_RCVMORE, &more, &size);
  }
  return frames;
}

class ZmqPublisher final : public Publisher {
 public:
  explicit ZmqPublisher(const PublisherOptions& options) : options_(options) {
    const std::string& endpoint = options.endpoint;
    // A wildcard or a file is this process's own. Any other address is a subscriber's.
    const bool binds = endpoint.find('*') != std::string::npos ||
                       endpoint.find("::") != std::string::npos || !endpoint.starts_with("tcp://");
    events_ = open(ZMQ_PUB, endpoint, binds, options.queued_messages);
    if (options.replay_endpoint.empty()) return;
    replays_ = open(ZMQ_ROUTER, options.replay_endpoint, true, options.kept_messages + 1);
    thread_ = std::thread([this] { replay(); });
  }

  ~ZmqPublisher() override {
    zmq_ctx_shutdown(context_.get());
    if (thread_.joinable()) thread_.join();
  }

  void publish(std::vector<uint8_t> message) override {
    const std::scoped_lock lock(mutex_);
    const uint64_t number = htobe64(next_++);
    send(events_, {options_.topic, frame_of<uint64_t>({&number, 1}), frame_of<uint8_t>(message)});
    if (!replays_) return;
    kept_.push_back(std::make_shared<const std::vector<uint8_t>>(std::move(message)));
    if (std::ssize(kept_) > options_.kept_messages) kept_.pop_front();
  }

 private:
  Handle open(int type, const std::string& endpoint, bool binds, int queued) const {
    Handle socket(zmq_socket(context_.get(), type), zmq_close);
    const int ipv6 = endpoint.find('[') != std::string::npos ? 1 : 0;
    for (const auto& [name, value] :
         {std::pair(ZMQ_LINGER, 0), {ZMQ_SNDHWM, queued}, {ZMQ_IPV6, ipv6}})
      zmq_setsockopt(socket.get(), name, &value, sizeof value);
    if ((binds ? zmq_bind : zmq_connect)(socket.get(), endpoint.c_str()) != 0)
      throw Error("cannot publish KV events at {}: {}", endpoint, zmq_strerror(errno));
    return socket;
  }

  void replay() {
    for (std::vector<std::string> asked; !(asked = receive(replays_)).empty();) {
      uint64_t wanted = 0;
      if (asked.size() != 3 || asked[2].size() != sizeof wanted) continue;
      asked[2].copy(reinterpret_cast<char*>(&wanted), sizeof wanted);
      std::unique_lock lock(mutex_);
      const auto kept = kept_;
      uint64_t next = next_ - kept.size();
      lock.unlock();
      for (const auto& message : kept) {
        const uint64_t number = htobe64(next);
        if (next++ < be64toh(wanted)) continue;
        send(replays_, {asked[0], "", options_.topic, frame_of<uint64_t>({&number, 1}),
                        frame_of<uint8_t>(*message)});
      }
      send(replays_, {asked[0], "", "", frame_of<uint64_t>({&kEndOfReplay, 1}), ""});
    }
  }

  PublisherOptions options_;
  Handle context_{zmq_ctx_new(), zmq_ctx_term};
  Handle events_{nullptr, zmq_close};
  Handle replays_{nullptr, zmq_close};

  std::mutex mutex_;
  uint64_t next_ = 0;
  std::deque<std::shared_ptr<const std::vector<uint8_t>>> kept_;
  std::thread thread_;
};

}  // namespace

QUIRE_MODULE_ENTRY Publisher* quire_zmq(const PublisherOptions& options) {
  return new ZmqPublisher(options);
}

}  // namespace quire::cluster
