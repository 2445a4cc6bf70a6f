#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "cli/bench/bench_command.h"
#include "cli/bench/statistics.h"
#include "cli/flags/values.h"
#include "cli/terminal.h"

namespace quire::cli {
namespace bench {
namespace {

constexpr std::array kPercentages{10, 25, 50, 75, 90, 99};

struct Samples {
  std::vector<double> latencies;
  std::vector<double> to_first_token;
  std::vector<double> between_tokens;

  void add(const Measurement& batch) {
    latencies.push_back(batch.elapsed);
    std::ranges::copy(batch.to_first_token, std::back_inserter(to_first_token));
    std::ranges::copy(batch.between_tokens, std::back_inserter(between_tokens));
  }
};

void report_latencies(const Samples& samples, Json& results) {
  const std::vector<double>& latencies = samples.latencies;
  const double average = mean(latencies);
  print(fmt::format("Avg latency: {} seconds\n", average));
  results["avg_latency"] = average;
  results["latencies"] = latencies;
  for (const int percentage : kPercentages) {
    const double latency = percentile(latencies, percentage);
    print(fmt::format("{}% percentile latency: {} seconds\n", percentage, latency));
    results["percentiles"][std::to_string(percentage)] = latency;
  }
  const double first_ms = 1e3 * percentile(samples.to_first_token, 50);
  print(fmt::format("Median time to first token: {:.3f} ms\n", first_ms));
  results["median_ttft_ms"] = first_ms;
}

// A step of decoding reads every weight once, so the bandwidth bounds how short it can be.
void report_decoding(const Samples& samples, const serving::LoadedModel& model, Json& results) {
  const double step = percentile(samples.between_tokens, 50);
  print(fmt::format("Median time between tokens: {:.3f} ms ({:.1f} tokens/s for each sequence)\n",
                    1e3 * step, 1 / step));
  const double bandwidth = model.backend().measure_bandwidth();
  const double reached = model.step_weight_bytes / step;
  print(
      fmt::format("Measured memory bandwidth: {:.1f} GB/s\n"
                  "Decoding reads weights at: {:.1f} GB/s ({:.1f}% of the bandwidth)\n",
                  bandwidth / 1e9, reached / 1e9, 100 * reached / bandwidth));
  results["median_itl_ms"] = 1e3 * step;
  results["step_weight_bytes"] = model.step_weight_bytes;
  results["memory_bandwidth"] = bandwidth;
  results["bandwidth_share"] = reached / bandwidth;
}

class Latency final : public BenchCommand {
 public:
  Latency() { options.engine.prefix_caching = false; }

  FlagTable flags() override {
    return flags_with(
        {"Latency",
         {
             {"--input-len", integer(shape_.input_tokens, 1), "Tokens in each prompt."},
             {"--output-len", integer(shape_.output_tokens, 1), "Tokens in each output."},
             {"--batch-size", integer(batch_size_, 1), "Prompts in the batch."},
             {"--num-iters-warmup", integer(warmups_, 0), "Batches to run before the timed ones."},
             {"--num-iters", integer(iterations_, 1), "Batches to time."},
         }});
  }

  void run(const Parsed& /*parsed*/) override {
    serving::LoadedModel model = serving::load_model(locate_model(), options.engine);
    const Samples samples = measure(model);
    Json results;
    report_latencies(samples, results);
    if (!samples.between_tokens.empty()) report_decoding(samples, model, results);
    save(results);
  }

 private:
  // The engine ends with this call, which leaves the device free to measure its bandwidth.
  Samples measure(serving::LoadedModel& model) const {
    Runner runner(model, sampling, options.seed);
    runner.check_fits(shape_.longest());
    Random random(options.seed);
    const auto run_batch = [&] {
      return runner.run(random_jobs(batch_size_, shape_, model.vocab_size, random));
    };
    log::info("Warming up with {} batches", warmups_);
    for (int i = 0; i < warmups_; ++i) run_batch();
    log::info("Timing {} batches", iterations_);
    Samples samples;
    for (int i = 0; i < iterations_; ++i) samples.add(run_batch());
    return samples;
  }

  RandomShape shape_{.input_tokens = 32, .output_tokens = 128};
  int batch_size_ = 8;
  int warmups_ = 10;
  int iterations_ = 30;
};

}  // namespace
}  // namespace bench

std::unique_ptr<Command> make_bench_latency() { return std::make_unique<bench::Latency>(); }

}  // namespace quire::cli
