#include "serving/dispatcher.h"

#include <algorithm>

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

Dispatcher::Dispatcher(std::unique_ptr<Executable> executable,
                       const engine::SchedulerConfig& config, QueueBounds bounds)
    : bounds_(bounds),
      engine_(std::move(executable), config,
              [this](engine::Report report) { receive(std::move(report)); }),
      thread_([this] { run(); }) {}

Dispatcher::~Dispatcher() {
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

void Dispatcher::submit(const std::shared_ptr<Job>& job, std::vector<engine::Request> sequences,
                        bool bounded) {
  {
    const std::scoped_lock lock(mutex_);
    if (failure_) throw Unavailable("The engine has failed: {}", *failure_);
    if (bounded && (reached(places_taken_, bounds_.sequences) ||
                    reached(queued_prompt_tokens_, bounds_.prompt_tokens))) {
      throw Unavailable("The queue is full. Please try again later.");
    }
    job->engine = &engine_;
    job->first_id = RequestId{next_id_};
    for (engine::Request& sequence : sequences) {
      sequence.id = RequestId{next_id_++};
      queued_prompt_tokens_ += std::ssize(sequence.prompt);
    }
    places_taken_ += static_cast<int64_t>(std::min(sequences.size(), kMostPlaces));
    // The thread need not wake: it takes the job along with the first report that follows.
    inbox_.jobs.push_back(job);
  }
  engine_.submit(std::move(sequences));
}

std::optional<std::string> Dispatcher::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

void Dispatcher::receive(engine::Report report) {
  {
    const std::scoped_lock lock(mutex_);
    if (report.failure) failure_ = report.failure;
    inbox_.reports.push_back(std::move(report));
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
    for (engine::Report& report : inbox->reports) dispatch(std::move(report));
  }
}

void Dispatcher::dispatch(engine::Report report) {
  Round round{.time = report.time,
              .activity = {.statistics = report.statistics, .step_tokens = report.step_tokens}};
  for (const RequestId id : report.started) {
    if (const auto entry = open_.find(id); entry != open_.end()) {
      Job& job = *entry->second;
      job.choices[raw(id) - raw(job.first_id)].started = report.time;
    }
  }
  for (engine::Update& update : report.updates) advance(std::move(update), round);

  round.activity.failure = std::move(report.failure);
  while (round.activity.failure && !open_.empty()) {
    advance({.id = open_.begin()->first, .finish = engine::Finish::aborted}, round);
  }

  // Whoever hears that a request has ended must find its room free and its metrics counted.
  {
    const std::scoped_lock lock(mutex_);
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

  Output output = job->choices[index].decoder.decode(std::move(update));
  output.choice = index;
  const bool cut_off = finish == engine::Finish::aborted || finish == engine::Finish::stuck;
  if (!cut_off) count_output(*job, output, round);
  if (output.ending) {
    if (!finish) engine_.abort(entry->first);
    if (round.activity.failure) output.ending->reason = Ending::Reason::failed;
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
  }
  choice.last_output = round.time;
  activity.output_tokens += std::ssize(output.tokens);
}

void Dispatcher::count_ending(Job& job, const Output& output, Round& round) {
  const Job::Choice& choice = job.choices[output.choice];
  if (!choice.first_output) round.prompt_tokens_done += choice.prompt_tokens;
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
