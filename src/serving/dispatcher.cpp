#include "serving/dispatcher.h"

#include <algorithm>

#include "serving/reloader.h"
#include "serving/transfer/identity.h"

namespace quire::serving {
namespace {

// A sequence takes a place in the queue, but a request takes no more than these. One with many
// inputs to pool would otherwise shut out all others.
constexpr size_t kMostPlaces = kMaxChoices;

double seconds(Clock::duration span) { return std::chrono::duration<double>(span).count(); }

bool reached(int64_t count, int64_t bound) { return bound > 0 && count >= bound; }

std::optional<Timings> timings_of(const Job::Choice& choice, Clock::time_point arrival,
                                  Clock::time_point end) {
  if (!choice.first_output) return std::nullopt;
  return Timings{.queued = seconds(choice.started - arrival),
                 .prefill = seconds(*choice.first_output - choice.started),
                 .decode = seconds(choice.last_output - *choice.first_output),
                 .total = seconds(end - arrival)};
}

}  // namespace

Dispatcher::Dispatcher(LoadedModel& model, const Options& options)
    : bounds_(options.queue),
      hides_prefixes_(options.transfer && !model.scheduler.prefix_caching),
      balancer_(static_cast<int>(model.replicas.size()), model.scheduler) {
  engine::SchedulerConfig config = model.scheduler;
  config.prefix_caching |= hides_prefixes_;
  if (options.events && model.scheduler.prefix_caching)
    config.block_seed = options.events->hash_seed;
  if (options.events)
    events_.emplace(options.events->publisher, static_cast<int>(model.replicas.size()),
                    config.limits.page_size);
  if (options.transfer)
    transfers_.emplace(*options.transfer,
                       transfer::identify_cache(model, options.engine.parallel.partition));

  for (auto& [backend, executable] : model.replicas) {
    const auto replica = static_cast<int>(engines_.size());
    engine::Engine& engine = *engines_.emplace_back(std::make_unique<engine::Engine>(
        std::move(executable), config,
        [this, replica](engine::Report report) { receive(replica, std::move(report)); }));
    if (backend) backend->watch([&engine](const std::string& reason) { engine.fail(reason); });
    backends_.push_back(std::move(backend));
  }
  thread_ = std::thread([this] { run(); });
}

Dispatcher::~Dispatcher() {
  for (const std::unique_ptr<Backend>& backend : backends_) {
    if (backend) backend->watch(nullptr);
  }
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
  // A sink may own a Generation, which needs the engine to the last.
  open_.clear();
  inbox_.jobs.clear();
}

std::optional<transfer::Puller::Source> Dispatcher::prepare_transfer(Job& job,
                                                                     engine::Request& first) const {
  if (!first.leases && !job.leased) return std::nullopt;
  if (!transfers_)
    throw RequestError("leased", "kv_transfer_params needs a server with --kv-transfer-config.");
  if (first.leases && !transfers_->leases())
    throw RequestError("leased",
                       "do_remote_decode needs a server whose kv_role is kv_producer or kv_both.");
  job.prefix.emplace(first);
  std::optional<transfer::Puller::Source> source =
      job.leased ? transfers_->locate(*job.leased, *job.prefix) : std::nullopt;
  if (source) first.remote_tokens = job.leased->tokens;
  return source;
}

void Dispatcher::submit(const std::shared_ptr<Job>& job, std::vector<engine::Request> sequences,
                        bool bounded) {
  QUIRE_CHECK(job->replica < std::ssize(engines_));
  std::optional<transfer::Puller::Source> source = prepare_transfer(*job, sequences.front());
  const size_t together = job->choices_per_prompt;
  std::vector<Balancer::Marks> marks;
  for (size_t i = 0; i < sequences.size(); i += together)
    marks.push_back(balancer_.mark(sequences[i]));

  const std::scoped_lock lock(mutex_);
  if (failure_) throw Unavailable("The engine has failed: {}", *failure_);
  if (bounded && (reached(places_taken_, bounds_.sequences) ||
                  reached(queued_prompt_tokens_, bounds_.prompt_tokens))) {
    throw Unavailable("The queue is full. Please try again later.");
  }
  job->first_id = RequestId{next_id_};
  places_taken_ += static_cast<int64_t>(std::min(sequences.size(), kMostPlaces));
  std::vector<std::vector<engine::Request>> by_replica(engines_.size());
  for (size_t i = 0; i < sequences.size(); ++i) {
    engine::Request& sequence = sequences[i];
    Job::Choice& choice = job->choices[i];
    sequence.id = RequestId{next_id_++};
    if (source && i < together) sequence.puller = job->first_id;
    if (hides_prefixes_) sequence.cache_salt = std::to_string(raw(job->first_id));
    queued_prompt_tokens_ += std::ssize(sequence.prompt);
    // The choices of a prompt stay together, and share its pages.
    choice.place =
        balancer_.choose(marks[i / together], choice.prompt_tokens,
                         i % together == 0 ? job->replica : job->choices[i - 1].place.replica);
    choice.engine = engines_[choice.place.replica].get();
    by_replica[choice.place.replica].push_back(std::move(sequence));
  }
  // The thread need not wake: it takes the job along with the first report that follows.
  inbox_.jobs.push_back(job);
  // No report is taken while the lock is held, so the pull is expected before it is asked for.
  for (size_t replica = 0; replica < engines_.size(); ++replica) {
    if (!by_replica[replica].empty()) engines_[replica]->submit(std::move(by_replica[replica]));
  }
  if (source) transfers_->expect(*job->choices.front().engine, job->first_id, std::move(*source));
}

std::optional<std::string> Dispatcher::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

bool Dispatcher::reset_prefix_cache() {
  bool done = true;
  for (const std::unique_ptr<engine::Engine>& engine : engines_)
    done &= engine->reset_prefix_cache();
  const std::scoped_lock lock(mutex_);
  if (done) balancer_.forget_prefixes();
  return done;
}

void Dispatcher::sleep() {
  for (const std::unique_ptr<engine::Engine>& engine : engines_) engine->replace(nullptr);
  const std::scoped_lock lock(mutex_);
  balancer_.forget_prefixes();
}

void Dispatcher::wake(const Reloader& reloader) {
  std::vector<std::unique_ptr<Executable>> executables(engines_.size());
  side_by_side(executables, [&](std::unique_ptr<Executable>& executable) {
    executable = reloader.reload(*backends_[&executable - executables.data()]);
  });
  if (transfers_) transfers_->set_model(reloader.fingerprint());
  for (size_t i = 0; i < engines_.size(); ++i) engines_[i]->replace(std::move(executables[i]));
}

void Dispatcher::receive(int replica, engine::Report report) {
  {
    const std::scoped_lock lock(mutex_);
    if (failure_) return;
    failure_ = report.failure;
    inbox_.reports.emplace_back(replica, std::move(report));
  }
  wake_.notify_one();
}

std::optional<Dispatcher::Inbox> Dispatcher::take_inbox() {
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [this] { return stopping_ || !inbox_.reports.empty(); });
  if (stopping_) return std::nullopt;
  return std::exchange(inbox_, {});
}

void Dispatcher::run() {
  while (std::optional<Inbox> inbox = take_inbox()) {
    for (const std::shared_ptr<Job>& job : inbox->jobs) {
      for (size_t i = 0; i < job->choices.size(); ++i) open_.emplace(job->id_of(i), job);
    }
    for (auto& [replica, report] : inbox->reports) dispatch(replica, std::move(report));
  }
}

void Dispatcher::dispatch(int replica, engine::Report report) {
  if (report.failure) return fail_all(*report.failure);
  Round round{
      .time = report.time,
      .activity = {
          .replica = replica, .statistics = report.statistics, .step_tokens = report.step_tokens}};
  if (!report.blocks.empty()) events_->publish(replica, report.blocks);
  for (engine::Pull& pull : report.pulls) transfers_->pull(std::move(pull));
  for (const RequestId id : report.started) {
    if (const auto entry = open_.find(id); entry != open_.end()) {
      Job& job = *entry->second;
      job.choices[raw(id) - raw(job.first_id)].started = report.time;
    }
  }
  for (engine::Update& update : report.updates) advance(std::move(update), round);
  conclude(round);
}

void Dispatcher::fail_all(const std::string& reason) {
  for (int replica = 0; replica < std::ssize(engines_); ++replica) {
    engines_[replica]->fail(reason);
    Round round{.time = Clock::now(), .activity = {.replica = replica}};
    std::vector<RequestId> own;
    for (const auto& [id, job] : open_) {
      if (job->choices[raw(id) - raw(job->first_id)].place.replica == replica) own.push_back(id);
    }
    for (const RequestId id : own)
      advance(
          {.id = id, .finish = engine::Finish::failed, .fault = "The engine has failed: " + reason},
          round);
    if (replica == std::ssize(engines_) - 1) round.activity.failure = reason;
    conclude(round);
  }
}

// Whoever hears that a request has ended must find its room free and its metrics counted.
void Dispatcher::conclude(Round& round) {
  {
    const std::scoped_lock lock(mutex_);
    for (const Balancer::Choice place : round.prompts_ended) balancer_.end_prompt(place);
    for (const Balancer::Choice place : round.sequences_ended) balancer_.end_sequence(place);
    places_taken_ -= round.places_freed;
    queued_prompt_tokens_ -= round.prompt_tokens_done;
  }
  if (observer_) observer_(round.activity);
  for (auto& [job, output] : round.outputs) job->sink(std::move(output));
}

void Dispatcher::advance(engine::Update update, Round& round) {
  const auto entry = open_.find(update.id);
  if (entry == open_.end()) return;  // It met a stop string, and the engine ran on for a step.
  std::shared_ptr<Job> job = entry->second;
  const auto index = static_cast<int>(raw(update.id) - raw(job->first_id));
  const std::optional<engine::Finish> finish = update.finish;
  const std::optional<int> leased_tokens = update.leased_tokens;
  engine::Engine& engine = *job->choices[index].engine;

  Output output = job->choices[index].decoder.decode(std::move(update));
  if (leased_tokens)
    output.lease = transfers_->grant(engine, entry->first, *job->prefix, *leased_tokens);
  output.choice = index;
  const bool cut_off =
      finish && finish != engine::Finish::stop_token && finish != engine::Finish::length;
  if (!cut_off) count_output(*job, output, round);
  if (output.ending) {
    if (!finish) engine.abort(entry->first);
    if (index == 0 && job->leased) transfers_->abandon(entry->first);
    open_.erase(entry);
    output.timings = timings_of(job->choices[index], job->arrival, round.time);
    count_ending(*job, output, round);
    output.last = job->ended == job->choices.size();
  }
  round.outputs.emplace_back(std::move(job), std::move(output));
}

void Dispatcher::count_output(Job& job, const Output& output, Round& round) {
  Job::Choice& choice = job.choices[output.choice];
  Activity& activity = round.activity;
  if (choice.first_output) {
    activity.inter_token_seconds.push_back(seconds(round.time - choice.last_output));
  } else {
    choice.first_output = round.time;
    activity.first_token_seconds.push_back(seconds(round.time - job.arrival));
    activity.prompt_tokens += choice.prompt_tokens;
    round.prompt_tokens_done += choice.prompt_tokens;
    round.prompts_ended.push_back(choice.place);
  }
  choice.last_output = round.time;
  activity.output_tokens += std::ssize(output.tokens);
}

void Dispatcher::count_ending(Job& job, const Output& output, Round& round) {
  const Job::Choice& choice = job.choices[output.choice];
  if (!choice.first_output) {
    round.prompt_tokens_done += choice.prompt_tokens;
    round.prompts_ended.push_back(choice.place);
  }
  round.sequences_ended.push_back(choice.place);
  round.activity.ended_choices.push_back({.reason = output.ending->reason,
                                          .prompt_tokens = choice.prompt_tokens,
                                          .output_tokens = choice.decoder.tokens(),
                                          .max_tokens = choice.max_tokens,
                                          .timings = output.timings});
  if (job.choices.size() - job.ended <= kMostPlaces) ++round.places_freed;
  if (++job.ended < job.choices.size()) return;
  int longest = 0;
  for (const Job::Choice& each : job.choices) longest = std::max(longest, each.decoder.tokens());
  round.activity.ended_requests.push_back({job.choices_per_prompt, longest});
}

}  // namespace quire::serving
