#include "serving/service.h"

#include <atomic>
#include <future>
#include <mutex>
#include <shared_mutex>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "serving/beam_search.h"
#include "serving/constraints.h"
#include "serving/dispatcher.h"
#include "serving/lora/peft_reader.h"
#include "serving/lora/registry.h"
#include "serving/media/reader.h"
#include "serving/planner.h"
#include "serving/reloader.h"
#include "serving/speech/speech_model.h"
#include "serving/text_codec.h"

namespace quire::serving {
namespace {

Planner::Model planner_model(const LoadedModel& model, const TextCodec& codec,
                             GenerationDefaults defaults) {
  if (defaults.eos_tokens.empty()) defaults.eos_tokens = model.eos_tokens;
  return {.context = model.scheduler.limits.context,
          .vocab_size = model.vocab_size,
          .main_eos = codec.tokenizer() != nullptr ? codec.tokenizer()->eos() : std::nullopt,
          .defaults = std::move(defaults),
          .needs_source = model.program.needs_source()};
}

std::optional<SpeechModel> speech_model(const LoadedModel& model, const TextCodec& codec,
                                        const std::filesystem::path& folder) {
  if (!model.program.needs_source()) return std::nullopt;
  return SpeechModel(folder, model.program, codec.tokenizer());
}

Generation submit(Dispatcher& dispatcher, const std::shared_ptr<Job>& job,
                  std::vector<engine::Request> sequences, bool bounded) {
  dispatcher.submit(job, std::move(sequences), bounded);
  return Generation([weak = std::weak_ptr(job)] {
    if (const std::shared_ptr<Job> open = weak.lock()) {
      for (size_t i = 0; i < open->choices.size(); ++i)
        open->choices[i].engine->abort(open->id_of(i));
    }
  });
}

}  // namespace

struct Service::Parts {
  Parts(LoadedModel model, TextCodec text, GenerationDefaults defaults,
        const std::filesystem::path& folder, const Options& options)
      : info{model.scheduler,
             model.dtype,
             model.cache_type,
             model.vocab_size,
             model.step_weight_bytes,
             std::move(model.pooling),
             static_cast<int>(model.replicas.size()),
             options.engine.parallel.partition},
        codec(std::move(text)),
        planner(planner_model(model, codec, std::move(defaults)), options),
        constraints(codec.tokenizer(), info.vocab_size, planner.eos_tokens(), options.structure),
        media(model.sight, options),
        speech(speech_model(model, codec, folder)),
        scores(options.scores),
        has_ranks(options.engine.parallel.needs_processes()),
        reloader(model.reloader),
        adapters(options.engine,
                 [this](const std::filesystem::path& folder) { return read_adapter(folder); }),
        dispatcher(model, options) {
    for (const AdapterSource& source : options.engine.adapters.at_start)
      adapters.add(source.name, source, false);
  }

  std::map<Site, LowRank> read_adapter(const std::filesystem::path& folder) {
    const std::shared_lock lock(weights_mutex);
    return lora::read_peft(folder,
                           {reloader->model().program, reloader->weights(), reloader->options()});
  }

  ModelInfo info;
  TextCodec codec;
  Planner planner;
  Constraints constraints;
  MediaReader media;
  std::optional<SpeechModel> speech;
  Sampling::Scores scores;
  bool has_ranks;
  std::shared_ptr<Reloader> reloader;
  std::shared_mutex weights_mutex;  // Held alone while they are replaced.
  lora::Registry adapters;
  std::mutex sleep_mutex;  // Held while falling asleep or waking.
  std::atomic<bool> asleep = false;
  Dispatcher dispatcher;
};

Service::Service(const Options& options) {
  const auto folder = locate_model(options.engine);
  std::optional<TextCodec> codec;
  GenerationDefaults defaults;
  const std::shared_future<void> small_files = std::async(std::launch::async, [&] {
    codec.emplace(folder, options);
    defaults = read_generation_defaults(folder, options.generation);
    release_free_memory();
  });
  // A fault in one of them is not kept waiting for the weights, and is named before any of theirs.
  const auto interrupt = [&] {
    if (options.engine.model.interrupt) options.engine.model.interrupt();
    if (small_files.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
      small_files.get();
  };
  LoadedModel model;
  try {
    model = load_model(folder, options.engine, interrupt);
  } catch (const Error&) {
    small_files.get();
    throw;
  }
  small_files.get();
  QUIRE_CHECK(codec.has_value());
  parts_ = std::make_unique<Parts>(std::move(model), std::move(*codec), std::move(defaults), folder,
                                   options);
}

Service::Service(LoadedModel model, const std::filesystem::path& folder, const Options& options)
    : parts_(std::make_unique<Parts>(std::move(model), TextCodec(folder, options),
                                     read_generation_defaults(folder, options.generation), folder,
                                     options)) {}

Service::~Service() = default;

const ModelInfo& Service::model() const { return parts_->info; }

const TextCodec& Service::codec() const { return parts_->codec; }

lora::Registry& Service::adapters() const { return parts_->adapters; }

MediaReader& Service::media() const { return parts_->media; }

const SpeechModel* Service::speech() const { return parts_->speech ? &*parts_->speech : nullptr; }

void Service::observe(Observer observer) { parts_->dispatcher.observe(std::move(observer)); }

std::vector<TokenId> Service::encode_prompt(const Request& request, std::string_view text,
                                            bool add_special_tokens,
                                            const std::string& field) const {
  // Counting goes on past the context, so that a near miss is told by how much.
  const size_t limit =
      request.truncation.tokens ? text::Tokenizer::kNoLimit : size_t{2} * model().context();
  try {
    return codec().encode(text, add_special_tokens, field, limit);
  } catch (const text::TooManyTokens&) {
    throw RequestError(field,
                       "This model's maximum context length is {} tokens. However, the prompt has "
                       "more than {} input tokens. Please shorten it.",
                       model().context(), limit);
  }
}

void Service::truncate(Request& request) const { parts_->planner.truncate(request); }

std::optional<size_t> Service::pending_grammar(const Request& request) const {
  return parts_->constraints.pending_grammar(request);
}

const GenerationDefaults& Service::defaults() const { return parts_->planner.defaults(); }

const std::vector<TokenId>& Service::eos_tokens() const { return parts_->planner.eos_tokens(); }

Generation Service::generate(Request request, Sink sink) {
  if (model().pooling) throw RequestError("", "This model gives vectors, and generates no text.");
  if (asleep()) throw Unavailable("The model is asleep.");
  if (request.beam_search && parts_->scores != Sampling::Scores::raw_logprobs) {
    throw RequestError("beam_search",
                       "Beam search needs raw logprobs, and this server reports other scores.");
  }
  if (request.beam_search)
    return search_beams(*this, parts_->planner, std::move(request), std::move(sink));
  if (!request.stop_strings.empty()) codec().tokenizer_for("stop_strings");
  truncate(request);
  std::vector<engine::Request> sequences = parts_->planner.plan(request);
  const Constraints::Maker make_constraint = parts_->constraints.compile(request);
  for (engine::Request& sequence : sequences) {
    sequence.sampling.scores = parts_->scores;
    if (make_constraint) sequence.constraint = make_constraint();
    if (request.adjust) request.adjust(sequence);
  }

  auto job = std::make_shared<Job>(Job{std::move(sink), request.arrival, request.choices});
  job->replica = request.replica;
  job->leased = request.leased;
  sequences.front().leases = request.leases;
  const StopScanner stops(request.stop_strings, request.keep_stop_text);
  job->choices.reserve(sequences.size());
  for (const engine::Request& sequence : sequences) {
    job->choices.push_back({.decoder = {request, sequence.prompt, stops, codec().tokenizer(),
                                        parts_->planner.main_eos()},
                            .prompt_tokens = static_cast<int>(sequence.prompt.size()),
                            .max_tokens = sequence.max_tokens});
  }
  return submit(parts_->dispatcher, job, std::move(sequences), !request.admitted);
}

std::vector<Output> Service::complete(Request request) {
  auto result = std::make_shared<std::promise<std::vector<Output>>>();
  auto future = result->get_future();
  const Generation generation =
      generate(std::move(request),
               collect([result](auto outputs) { result->set_value(std::move(outputs)); }));
  std::vector<Output> outputs = future.get();
  if (const auto reason = failure()) throw Unavailable("The engine has failed: {}", *reason);
  return outputs;
}

const PoolingModel& Service::pooling() const {
  if (!model().pooling) throw RequestError("", "This model generates text, and gives no vectors.");
  return *model().pooling;
}

Generation Service::pool(PoolingRequest request, Sink sink) {
  auto finish = [finisher = VectorFinisher(pooling(), request),
                 sink = std::move(sink)](Output output) {
    finisher.finish(output.vectors);
    sink(std::move(output));
  };
  if (asleep()) throw Unavailable("The model is asleep.");
  auto job = std::make_shared<Job>(Job{std::move(finish), request.arrival, 1});
  job->replica = request.replica;
  std::vector<engine::Request> sequences =
      plan_sequences(std::move(request), pooling(), model().context(), model().vocab_size);
  const Request no_text;
  const StopScanner no_stops({}, false);
  job->choices.reserve(sequences.size());
  for (const engine::Request& sequence : sequences) {
    job->choices.push_back({.decoder = {no_text, {}, no_stops, nullptr, std::nullopt},
                            .prompt_tokens = static_cast<int>(sequence.prompt.size()),
                            .max_tokens = 0});
  }
  return submit(parts_->dispatcher, job, std::move(sequences), true);
}

bool Service::reset_prefix_cache() { return parts_->dispatcher.reset_prefix_cache(); }

void Service::sleep() {
  if (!parts_->reloader) throw Error("This model could not be loaded again, so it cannot sleep.");
  const std::scoped_lock lock(parts_->sleep_mutex);
  if (!parts_->asleep.exchange(true)) parts_->dispatcher.sleep();
}

void Service::wake() {
  const std::scoped_lock lock(parts_->sleep_mutex);
  if (!asleep()) return;
  parts_->dispatcher.wake(*parts_->reloader);
  parts_->asleep = false;
}

void Service::replace_weights(const std::function<void(Reloader&)>& replace) {
  const std::scoped_lock lock(parts_->sleep_mutex);
  if (parts_->has_ranks) throw Error("Weights cannot be replaced in a model that runs on ranks.");
  if (!asleep()) throw Error("Weights can be replaced only while the model sleeps.");
  const std::scoped_lock alone(parts_->weights_mutex);
  replace(*parts_->reloader);
  parts_->adapters.forget_contents();
}

bool Service::asleep() const { return parts_->asleep; }

std::optional<std::string> Service::failure() const { return parts_->dispatcher.failure(); }

Service::Sink collect(std::function<void(std::vector<Output>)> done) {
  return [done = std::move(done), outputs = std::vector<Output>()](Output output) mutable {
    const bool last = output.last;
    if (std::ssize(outputs) <= output.choice) outputs.resize(output.choice + 1);
    Output& whole = outputs[output.choice];
    whole.append(std::move(output));
    if (last) done(std::move(outputs));
  };
}

}  // namespace quire::serving
