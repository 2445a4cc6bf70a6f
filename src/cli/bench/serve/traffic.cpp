#include "cli/bench/serve/traffic.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cli/bench/serve/recorder.h"
#include "hub/progress.h"

namespace quire::cli::bench {
namespace {

namespace http = hub::http;
using Clock = http::Loop::Clock;
using Seconds = std::chrono::duration<double>;

constexpr double kProgressSeconds = 0.2;

// A burst of requests goes out in parts, so that chunks which arrive meanwhile get true times.
constexpr int kMaxStartsInRow = 8;

double now() { return Seconds(Clock::now().time_since_epoch()).count(); }

std::string describe_requests(double count) {
  return fmt::format("{} requests", std::round(count * 100) / 100);
}

class Sender {
 public:
  Sender(http::Loop& loop, std::vector<http::Request> requests, std::span<const double> arrivals,
         const TrafficSettings& traffic)
      : loop_(loop),
        requests_(std::move(requests)),
        arrivals_(arrivals),
        most_open_(traffic.max_concurrency.value_or(requests_.size())),
        recorders_(requests_.size()) {
    if (traffic.shows_progress)
      progress_.emplace(0, requests_.size(), hub::Progress::Style{"Finished", describe_requests});
  }

  Run run() {
    start_ = now();
    while (sent_ < requests_.size() || loop_.open_transfers() > 0) {
      show_progress();
      for (int i = 0; i < kMaxStartsInRow && next_send() <= now(); ++i) send_next();
      const Seconds deadline(std::min(next_send(), next_progress_));
      loop_.poll(Clock::time_point(std::chrono::ceil<Clock::duration>(deadline)));
    }
    Run run{.duration = now() - start_};
    for (Recorder& recorder : recorders_) run.outcomes.push_back(recorder.take_outcome());
    return run;
  }

 private:
  double next_send() const {
    const bool can_send = sent_ < requests_.size() && loop_.open_transfers() < most_open_;
    return can_send ? start_ + arrivals_[sent_] : kInfinity;
  }

  void send_next() {
    const size_t index = sent_++;
    Recorder& recorder = recorders_[index];
    requests_[index].receive = [&recorder](const http::Response&, std::string_view bytes) {
      recorder.feed(bytes, now());
    };
    recorder.start(start_ + arrivals_[index], now());
    loop_.start(std::move(requests_[index]),
                [&recorder](const http::Response& response, const std::string& fault) {
                  recorder.end(response, fault);
                });
  }

  void show_progress() {
    if (now() < next_progress_) return;
    next_progress_ = now() + kProgressSeconds;
    if (progress_) progress_->show(sent_ - loop_.open_transfers());
  }

  http::Loop& loop_;
  std::vector<http::Request> requests_;
  std::span<const double> arrivals_;
  size_t most_open_;
  std::vector<Recorder> recorders_;
  std::optional<hub::Progress> progress_;
  size_t sent_ = 0;
  double start_ = 0;
  double next_progress_ = 0;
};

}  // namespace

std::vector<double> arrival_times(size_t count, const TrafficSettings& traffic, Random& random) {
  std::vector<double> times(count, 1);
  if (std::isfinite(traffic.burstiness)) {
    std::gamma_distribution gap(traffic.burstiness);
    // A small shape can round every gap to 0, which could not be scaled.
    for (double& time : times) time = std::max(gap(random), std::numeric_limits<double>::min());
  }
  std::partial_sum(times.begin(), times.end(), times.begin());
  const double last = times.back();
  for (double& time : times) time = time / last * count / traffic.rate;
  return times;
}

Run send_all(http::Loop& loop, std::vector<http::Request> requests,
             std::span<const double> arrivals, const TrafficSettings& traffic) {
  return Sender(loop, std::move(requests), arrivals, traffic).run();
}

}  // namespace quire::cli::bench
