#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "serving/activity.h"
#include "serving/model_loader.h"
#include "serving/options.h"
#include "serving/output.h"
#include "serving/pooling.h"
#include "serving/request.h"

namespace quire::serving {

class MediaReader;
class SpeechModel;
class TextCodec;
struct GenerationDefaults;

namespace lora {
class Registry;
}

// The request is sound, but the queue is full or the engine has failed.
class Unavailable : public Error {
 public:
  using Error::Error;
};

struct ModelInfo {
  engine::SchedulerConfig scheduler;
  DType dtype;
  std::string_view cache_type;
  int vocab_size;
  uint64_t step_weight_bytes;
  std::optional<PoolingModel> pooling;  // Unset if it generates.
  int replicas = 1;
  Partition partition{};

  int context() const { return scheduler.limits.context; }
};

// Keeps a request going. Destroying it aborts the choices that have not ended.
class [[nodiscard]] Generation {
 public:
  explicit Generation(std::function<void()> abort) : abort_(std::move(abort)) {}
  Generation(Generation&& other) noexcept : abort_(std::exchange(other.abort_, nullptr)) {}
  Generation& operator=(Generation&&) = delete;
  ~Generation() {
    if (abort_) abort_();
  }

 private:
  std::function<void()> abort_;
};

// A model, ready for work: prompts in, text or vectors out. Any number of threads may use it.
class Service {
 public:
  // Both are called on the service's own thread, where any delay holds up every request's output.
  // They do not throw. The observer hears of an output before its sink does.
  using Sink = std::function<void(Output)>;
  using Observer = std::function<void(const Activity&)>;

  // Finds and loads the model. Throws an Error that names the file or the option at fault.
  explicit Service(const Options& options);
  // Serves a model that is loaded already, with the tokenizer and the configs in `folder`.
  Service(LoadedModel model, const std::filesystem::path& folder, const Options& options);
  // Waits for the steps in flight. Open requests get no more output.
  ~Service();

  const ModelInfo& model() const;

  // Turns text and conversations into prompts, on the caller's thread.
  const TextCodec& codec() const;

  lora::Registry& adapters() const;

  MediaReader& media() const;
  const SpeechModel* speech() const;  // Null unless the model transcribes.

  // Called at most once, before the first request.
  void observe(Observer observer);

  // Tokenizes a prompt for `request`. Unless it is to be truncated, a text far beyond the context
  // is refused before its end. Throws a RequestError that blames `field`.
  std::vector<TokenId> encode_prompt(const Request& request, std::string_view text,
                                     bool add_special_tokens, const std::string& field) const;

  // Cuts the prompts as `request.truncation` asks. Generating does so too: this is for a caller
  // that wants to know the result. Throws a RequestError.
  void truncate(Request& request) const;

  // Set if generate() may take long, as it first compiles the request's grammar. Requests that
  // would share that work get the same number.
  std::optional<size_t> pending_grammar(const Request& request) const;

  const GenerationDefaults& defaults() const;

  // Every token that ends the model's turn.
  const std::vector<TokenId>& eos_tokens() const;

  // Does not wait for the model. Every choice gets an Output with an ending, aborted ones too, so
  // the sink may be called after the Generation is gone. Throws Unavailable, or a RequestError
  // whose field is a member of Request.
  Generation generate(Request request, Sink sink);

  // Waits for the whole result: one Output for each choice, in order. Also throws Unavailable if
  // the engine fails meanwhile.
  std::vector<Output> complete(Request request);

  // Throws a RequestError if the model generates.
  const PoolingModel& pooling() const;

  // As generate(), for a model that pools. Each prompt gets one Output, which has its vectors
  // unless it was cut off.
  Generation pool(PoolingRequest request, Sink sink);

  // Each of these three waits for the engine, so none may be called from a sink.
  // Forgets all cached prefixes. Fails, and changes nothing, while a request is running.
  bool reset_prefix_cache();
  // Aborts all requests and frees the weights and the cache. Until wake(), generate() and
  // pool() throw Unavailable. Does nothing if asleep already.
  void sleep();
  // Throws an Error, and stays asleep, if the model no longer fits the device.
  void wake();
  bool asleep() const;
  // For the next wake(). Throws an Error unless it is asleep.
  void replace_weights(const std::function<void(Reloader&)>& replace);

  // Why the engine stopped, if it has.
  std::optional<std::string> failure() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

// A sink that gathers a request's outputs, and calls `done` with one for each choice, in order.
Service::Sink collect(std::function<void(std::vector<Output>)> done);

}  // namespace quire::serving
