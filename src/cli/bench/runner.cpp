#include "cli/bench/runner.h"

#include <utility>

#include "base/error.h"

namespace quire::cli::bench {
namespace {

double seconds(std::chrono::steady_clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace

Runner::Runner(serving::LoadedModel& model, Options options, uint64_t seed)
    : options_(options),
      seed_(seed),
      context_(model.scheduler.limits.context),
      vocab_size_(model.vocab_size),
      engine_(std::move(model.replicas.front().executable), model.scheduler,
              [this](const engine::Report& report) { record(report); }) {
  if (model.pooling) throw Error("this benchmark generates text, and the model gives vectors");
}

void Runner::check_fits(int64_t tokens) const {
  if (tokens <= context_) return;
  throw Error(
      "a request has {} tokens of input and output, but the context (--max-model-len) is {}",
      tokens, context_);
}

Measurement Runner::run(std::span<const Job> jobs) {
  for (const Job& job : jobs) {
    check_size(std::ssize(jobs) * options_.sequences, std::ssize(job.prompt) + job.output_tokens);
  }
  std::vector<engine::Request> requests = make_requests(jobs);
  std::unique_lock lock(mutex_);
  unfinished_ = requests.size();
  for (const Job& job : jobs) measurement_.prompt_tokens += std::ssize(job.prompt);
  start_ = Clock::now();
  engine_.submit(std::move(requests));
  ended_.wait(lock, [this] { return unfinished_ == 0 || failure_; });
  if (failure_) throw Error("the engine failed: {}", *failure_);
  measurement_.elapsed = seconds(Clock::now() - start_);
  return std::exchange(measurement_, {});
}

std::vector<engine::Request> Runner::make_requests(std::span<const Job> jobs) {
  std::vector<engine::Request> requests;
  for (const Job& job : jobs) {
    check_fits(std::ssize(job.prompt) + job.output_tokens);
    for (const TokenId token : job.prompt) {
      if (raw(token) >= vocab_size_)
        throw Error("the tokenizer gives id {}, which the model lacks", raw(token));
    }
    for (int i = 0; i < options_.sequences; ++i, ++next_id_) {
      requests.push_back(
          {.id = RequestId{next_id_},
           .prompt = job.prompt,
           .sampling = {.seed = scramble(seed_) + next_id_, .temperature = options_.temperature},
           .max_tokens = job.output_tokens});
    }
  }
  return requests;
}

void Runner::record(const engine::Report& report) {
  const std::scoped_lock lock(mutex_);
  for (const engine::Update& update : report.updates) {
    if (!update.tokens.empty()) {
      const auto [last, first] = last_token_.try_emplace(update.id, start_);
      (first ? measurement_.to_first_token : measurement_.between_tokens)
          .push_back(seconds(report.time - std::exchange(last->second, report.time)));
      measurement_.output_tokens += std::ssize(update.tokens);
    }
    if (update.finish) {
      last_token_.erase(update.id);
      --unfinished_;
    }
  }
  if (report.failure) failure_ = report.failure;
  if (unfinished_ == 0 || failure_) ended_.notify_one();
}

}  // namespace quire::cli::bench
