#pragma once

// What the C++ and the Python API are both made of.

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "cli/flags/flag.h"
#include "library/parameters.h"
#include "server/metrics.h"
#include "serving/media/attachment.h"

namespace quire::library {

struct FlagInfo {
  std::string names;  // As "--tensor-parallel-size -tp".
  cli::Shape shape;
  std::string help;
};

std::vector<FlagInfo> session_flags();

// A model in the caller's process. Any number of threads may use it.
class Session {
 public:
  using Input = std::variant<std::string, std::vector<TokenId>>;

  // A request under way. It is aborted when this goes, which must be before the Session does.
  struct Ticket {
    std::optional<std::string> prompt;
    std::vector<TokenId> tokens;
    std::optional<serving::Generation> generation;
  };

  // `keep_going` is called on this thread several times a second, and may throw to give up. Throws
  // a UsageError for a bad flag.
  static std::shared_ptr<Session> open(const cli::Words& flags,
                                       const std::function<void()>& keep_going = {});

  serving::Service& service() { return *service_; }
  const serving::Service& service() const { return *service_; }
  server::Metrics& metrics() { return *metrics_; }

  // Loads it, unless an adapter has come with this number and source before.
  std::shared_ptr<const Adapter> adapter(int64_t number, const serving::AdapterSource& source,
                                         bool reloads);

  Ticket generate(const Parameters& parameters, Input prompt, bool add_special_tokens,
                  serving::Service::Sink sink, const serving::Attachments& attachments = {});

  // `conversation` is JSON, with the fields of a chat completion. The answer is left unparsed.
  Ticket chat(const Parameters& parameters, std::string_view conversation,
              serving::Service::Sink sink);
  std::string render(std::string_view conversation) const;

  // With `second`, the two are a cross-encoder's pair.
  Ticket pool(const PoolingParameters& parameters, const Input& input,
              const std::optional<std::string>& second, serving::Service::Sink sink);

 private:
  Session(const cli::Words& flags, std::function<void()> interrupt);

  Ticket start(serving::Request request, std::optional<std::string> prompt,
               serving::Service::Sink sink);

  std::mutex adapters_mutex_;
  bool has_reasoning_parser_ = false;
  std::optional<server::Metrics> metrics_;
  std::optional<serving::Service> service_;
};

}  // namespace quire::library
