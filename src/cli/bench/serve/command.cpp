#include "cli/command.h"

#include <map>
#include <thread>

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/machine.h"
#include "base/utf8.h"
#include "cli/bench/serve/datasets.h"
#include "cli/bench/serve/drafts.h"
#include "cli/bench/serve/report.h"
#include "cli/bench/serve/requests.h"
#include "cli/bench/serve/saved_run.h"
#include "cli/bench/serve/traffic.h"
#include "cli/terminal.h"

namespace quire::cli {
namespace bench {
namespace {

namespace http = hub::http;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kRetryPause{250};
constexpr size_t kMaxErrorsShown = 10;

// Counts what the server has not. A chunk may hold several tokens, so chunks are the last resort.
void count_tokens(Outcome& outcome, const Job& job, const Vocabulary& vocabulary) {
  if (outcome.input_tokens == 0) outcome.input_tokens = std::ssize(job.prompt);
  if (!outcome.succeeded()) {
    outcome.output_tokens = 0;
  } else if (outcome.output_tokens == 0) {
    const text::Tokenizer* tokenizer = vocabulary.tokenizer();
    outcome.output_tokens = tokenizer != nullptr
                                ? std::ssize(tokenizer->encode(utf8::repair(outcome.text), false))
                                : std::ssize(outcome.gaps) + 1;
  }
}

void log_failures(const Run& run) {
  std::map<std::string_view, int> counts;
  for (const Outcome& outcome : run.outcomes) {
    if (!outcome.succeeded() && (counts.size() < kMaxErrorsShown || counts.contains(outcome.error)))
      ++counts[outcome.error];
  }
  for (const auto& [error, count] : counts)
    log::warning("{} of {} requests failed: {}", count, run.outcomes.size(), error);
}

class Serve final : public Command {
 public:
  FlagTable flags() override { return serve_flags(settings_); }

  void run(const Parsed& /*parsed*/) override {
    check_dataset(settings_.dataset);
    allow_many_connections();
    if (settings_.server.model.empty()) when_ready([this] { ask_for_model(); });
    const SavedRun saved(settings_);
    const Vocabulary vocabulary(settings_.server);
    Random random(settings_.dataset.seed);
    const std::vector<Job> jobs = make_jobs(settings_.dataset, vocabulary, random);

    Run run = measure(make_requests(jobs, settings_), random);
    for (size_t i = 0; i < jobs.size(); ++i) count_tokens(run.outcomes[i], jobs[i], vocabulary);
    log_failures(run);
    Json results = saved.heading(vocabulary.tokenizer() != nullptr);
    print(report(run, settings_, results));
    saved.save(results);
    if (results["completed"] == 0) throw Error("every request failed: {}", run.outcomes[0].error);
  }

 private:
  void ask_for_model() {
    ServerSettings& server = settings_.server;
    const std::optional<ModelCard> card = make_client(server).first_card();
    if (!card) throw Error("the server lists no model; name one with --model");
    server.model = card->root;
    if (server.served_name.empty()) server.served_name = card->name;
  }

  // Repeats `attempt` while it throws, for as long as the ready check allows.
  void when_ready(const auto& attempt) const {
    const int seconds = settings_.server.ready_seconds;
    const Clock::time_point deadline = Clock::now() + std::chrono::seconds(seconds);
    for (bool first = true;; first = false) {
      try {
        return attempt();
      } catch (const Error& fault) {
        if (seconds == 0) throw;
        if (Clock::now() >= deadline)
          throw Error("the server was not ready within {} s: {}", seconds, fault.what());
        if (first) log::info("Waiting up to {} s for the server: {}", seconds, fault.what());
      }
      std::this_thread::sleep_for(kRetryPause);
    }
  }

  void check_ready(http::Request trial) const {
    trial.timeout = std::chrono::seconds(settings_.server.ready_seconds);
    trial.receive = [](const http::Response&, std::string_view) {};
    when_ready([&] {
      const http::Response response = http::send(trial);
      if (!response.succeeded())
        throw Error("status {}: {}", response.status, error_message(response.body));
    });
  }

  Run measure(std::vector<http::Request> requests, Random& random) const {
    const TrafficSettings& traffic = settings_.traffic;
    if (settings_.server.ready_seconds > 0) check_ready(requests.front());
    http::Loop loop;  // One for both parts, so that warm-ups leave their connections open.
    if (traffic.warmups > 0) {
      check_size(traffic.warmups, std::ssize(*requests.front().body));
      log::info("Warming up with {} requests", traffic.warmups);
      log_failures(send_all(loop, std::vector(traffic.warmups, requests.front()),
                            std::vector<double>(traffic.warmups), traffic));
    }
    log::info("Sending {} requests to {}", requests.size(),
              http::without_credentials(requests.front().url));
    const std::vector<double> arrivals = arrival_times(requests.size(), traffic, random);
    const std::optional<Drafts> before = fetch_drafts(settings_.server);
    Run run = send_all(loop, std::move(requests), arrivals, traffic);
    run.drafts = drafts_since(before, settings_.server);
    return run;
  }

  Settings settings_;
};

}  // namespace
}  // namespace bench

std::unique_ptr<Command> make_bench_serve() { return std::make_unique<bench::Serve>(); }

}  // namespace quire::cli
