#include "cli/bench/serve/report.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include <nlohmann/json.hpp>

#include "base/strings.h"
#include "cli/bench/statistics.h"

namespace quire::cli::bench {
namespace {

using Samples = std::vector<double>;

// A metric of the client's queue is shown only if the flags can make one form.
enum class Needs { nothing, concurrency, concurrency_and_rate };

struct Metric {
  std::string_view name;
  std::string_view label;
  std::string_view heading;
  Samples (*of)(const Outcome&);
  Needs needs = Needs::nothing;
};

Samples time_per_token(const Outcome& outcome) {
  if (outcome.output_tokens < 2) return {};
  return {(outcome.latency - outcome.ttft) / (outcome.output_tokens - 1)};
}

constexpr auto kMetrics = std::to_array<Metric>({
    {"ttft", "TTFT", "Time to First Token", [](const Outcome& one) { return Samples{one.ttft}; }},
    {"tpot", "TPOT", "Time per Output Token (excl. 1st token)", time_per_token},
    {"itl", "ITL", "Inter-token Latency", [](const Outcome& one) { return one.gaps; }},
    {"e2el", "E2EL", "End-to-end Latency", [](const Outcome& one) { return Samples{one.latency}; }},
    {"client_queue_time", "Client Queue Time", "Client-side Queueing",
     [](const Outcome& one) { return Samples{one.queue_time}; }, Needs::concurrency},
    {"e2el_including_client_queue", "E2EL incl. Client Queue", "Queue-inclusive End-to-end Latency",
     [](const Outcome& one) { return Samples{one.queue_time + one.latency}; },
     Needs::concurrency_and_rate},
});

bool is_shown(const Metric& metric, const Settings& settings) {
  if (std::ranges::count(settings.report.metrics, metric.name) == 0) return false;
  if (metric.needs == Needs::nothing) return true;
  return settings.traffic.max_concurrency &&
         (metric.needs == Needs::concurrency || std::isfinite(settings.traffic.rate));
}

bool is_good(const Outcome& outcome, const std::map<std::string, double>& limits_ms) {
  return std::ranges::all_of(limits_ms, [&](const auto& limit) {
    const Samples values = std::ranges::find(kMetrics, limit.first, &Metric::name)->of(outcome);
    return values.empty() || values.front() <= limit.second / 1e3;
  });
}

// The most chunks in any whole second, counted from the first request.
double peak_chunks(std::span<const Outcome> outcomes) {
  if (outcomes.empty()) return 0;
  const double origin = std::ranges::min_element(outcomes, {}, &Outcome::start)->start;
  std::map<int64_t, int64_t> chunks;
  int64_t peak = 0;
  for (const Outcome& outcome : outcomes) {
    double time = outcome.start + outcome.ttft;
    const auto count = [&] {
      peak = std::max(peak, ++chunks[static_cast<int64_t>(time - origin)]);
    };
    count();
    for (const double gap : outcome.gaps) {
      time += gap;
      count();
    }
  }
  return static_cast<double>(peak);
}

int peak_concurrency(std::span<const Outcome> outcomes) {
  std::vector<std::pair<double, int>> changes;
  for (const Outcome& outcome : outcomes) {
    changes.emplace_back(outcome.start, 1);
    changes.emplace_back(outcome.start + outcome.latency, -1);
  }
  std::ranges::sort(changes);
  int open = 0;
  int peak = 0;
  for (const auto& [time, change] : changes) peak = std::max(peak, open += change);
  return peak;
}

// Writes each figure as a row of text, and as a member of the results.
class Table {
 public:
  explicit Table(Json& results) : results_(results) {}

  void rule(std::string_view title) { text_ += fmt::format("{:=^50}\n", title); }

  void count(std::string_view label, const std::string& key, int64_t value) {
    row(label, std::to_string(value));
    results_[key] = value;
  }

  void figure(std::string_view label, const std::string& key, auto value) {
    row(label, fmt::format("{:.2f}", static_cast<double>(value)));
    results_[key] = value;
  }

  void distribution(const Metric& metric, std::span<const Outcome> outcomes,
                    std::span<const double> percentages) {
    Samples values;
    for (const Outcome& outcome : outcomes)
      std::ranges::copy(metric.of(outcome), std::back_inserter(values));
    const auto key = [&](std::string_view kind) {
      return fmt::format("{}_{}_ms", kind, metric.name);
    };
    const auto add = [&](std::string_view kind, double seconds) {
      figure(fmt::format("{} {} (ms)", kind, metric.label), key(lower_case(kind)), 1e3 * seconds);
    };
    text_ += fmt::format("{:-^50}\n", metric.heading);
    add("Mean", mean(values));
    add("Median", percentile(values, 50));
    results_[key("std")] = 1e3 * standard_deviation(values);
    for (const double share : percentages)
      add(fmt::format("P{}", share), percentile(values, share));
  }

  void drafts(const Drafts& drafts) {
    const auto accepted = static_cast<double>(drafts.accepted);
    const auto rounds = static_cast<double>(drafts.rounds);
    text_ += fmt::format("{:-^50}\n", "Speculative Decoding");
    figure("Acceptance rate (%)", "spec_decode_acceptance_rate", 100 * accepted / drafts.tokens);
    figure("Acceptance length", "spec_decode_acceptance_length", 1 + accepted / rounds);
    count("Drafts", "spec_decode_num_drafts", drafts.rounds);
    count("Draft tokens", "spec_decode_draft_tokens", drafts.tokens);
    count("Accepted tokens", "spec_decode_accepted_tokens", drafts.accepted);
    text_ += "Per-position acceptance (%):\n";
    Json& rates = results_["spec_decode_per_position_acceptance_rates"] = Json::array();
    for (const auto& [position, count] : drafts.by_position) {
      rates.push_back(count / rounds);
      row(fmt::format("  Position {}", position), fmt::format("{:.2f}", 100 * count / rounds));
    }
  }

  const std::string& text() const { return text_; }

 private:
  void row(std::string_view label, std::string_view value) {
    text_ += fmt::format("{:<40} {:<10}\n", fmt::format("{}:", label), value);
  }

  Json& results_;
  std::string text_;
};

void add_totals(Table& table, std::span<const Outcome> completed, double duration,
                const std::map<std::string, double>& goodput_ms) {
  int64_t input = 0;
  int64_t output = 0;
  int64_t good = 0;
  for (const Outcome& outcome : completed) {
    input += outcome.input_tokens;
    output += outcome.output_tokens;
    good += is_good(outcome, goodput_ms) ? 1 : 0;
  }
  table.figure("Benchmark duration (s)", "duration", duration);
  table.count("Total input tokens", "total_input_tokens", input);
  table.count("Total generated tokens", "total_output_tokens", output);
  table.figure("Request throughput (req/s)", "request_throughput", completed.size() / duration);
  if (!goodput_ms.empty())
    table.figure("Request goodput (req/s)", "request_goodput", good / duration);
  table.figure("Output token throughput (tok/s)", "output_throughput", output / duration);
  table.figure("Peak output token throughput (tok/s)", "max_output_tokens_per_s",
               peak_chunks(completed));
  table.figure("Peak concurrent requests", "max_concurrent_requests", peak_concurrency(completed));
  table.figure("Total token throughput (tok/s)", "total_token_throughput",
               (input + output) / duration);
}

void add_requests(Json& results, std::span<const Outcome> outcomes, bool detailed) {
  const auto add = [&](const char* key, auto member) {
    Json& column = results[key] = Json::array();
    for (const Outcome& outcome : outcomes) column.push_back(outcome.*member);
  };
  add("latencies", &Outcome::latency);
  add("queue_times", &Outcome::queue_time);
  if (!detailed) return;
  add("input_lens", &Outcome::input_tokens);
  add("output_lens", &Outcome::output_tokens);
  add("start_times", &Outcome::start);
  add("ttfts", &Outcome::ttft);
  add("itls", &Outcome::gaps);
  add("generated_texts", &Outcome::text);
  add("errors", &Outcome::error);
}

}  // namespace

Words metric_names() {
  Words names;
  for (const Metric& metric : kMetrics) names.emplace_back(metric.name);
  return names;
}

std::string report(const Run& run, const Settings& settings, Json& results) {
  std::vector<Outcome> completed;
  std::ranges::copy_if(run.outcomes, std::back_inserter(completed), &Outcome::succeeded);
  const TrafficSettings& traffic = settings.traffic;
  // What rows that are left out stand for. `rtfx` is about audio.
  results.update(
      {{"request_rate", "inf"},
       {"burstiness", std::isfinite(traffic.burstiness) ? Json(traffic.burstiness) : Json("inf")},
       {"max_concurrency", nullptr},
       {"request_goodput", nullptr},
       {"rtfx", 0.0}});

  Table table(results);
  table.rule(" Serving Benchmark Result ");
  table.count("Successful requests", "completed", std::ssize(completed));
  table.count("Failed requests", "failed", std::ssize(run.outcomes) - std::ssize(completed));
  if (traffic.max_concurrency)
    table.count("Maximum request concurrency", "max_concurrency", *traffic.max_concurrency);
  if (std::isfinite(traffic.rate))
    table.figure("Request rate configured (RPS)", "request_rate", traffic.rate);
  add_totals(table, completed, run.duration, settings.report.goodput_ms);
  for (const Metric& metric : kMetrics) {
    if (is_shown(metric, settings))
      table.distribution(metric, completed, settings.report.percentages);
  }
  if (run.drafts) table.drafts(*run.drafts);
  table.rule("");
  add_requests(results, run.outcomes, settings.report.detailed);
  return table.text();
}

}  // namespace quire::cli::bench
