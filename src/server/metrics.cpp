#include "server/metrics.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <sstream>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "base/utf8.h"

namespace quire::server {
namespace {

using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;
using Bounds = std::vector<double>;
using Labels = std::map<std::string, std::string>;
using Reason = serving::Ending::Reason;

const Bounds kFirstTokenBounds{0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
                               1,     2.5,   5,    7.5,  10,   20,   40,   80,  160,  640, 2560};
const Bounds kTokenBounds{0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5,
                          0.75, 1,     2.5,  5,     7.5, 10,   20,  40,  80};
const Bounds kRequestBounds{0.3, 0.5, 0.8, 1,  1.5, 2,   2.5, 5,   10,   15,  20,
                            30,  40,  50,  60, 120, 240, 480, 960, 1920, 7680};
const Bounds kStepBounds{1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384};

// Names that vLLM has dropped and dashboards still query.
const Labels kOldNames{
    {"vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"},
    {"vllm:prefix_cache_queries_total", "vllm:gpu_prefix_cache_queries_total"},
    {"vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total"},
    {"vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds"},
};

Bounds one_two_five(int limit) {
  Bounds bounds;
  for (double power = 1;; power *= 10) {
    for (const int digit : {1, 2, 5}) {
      if (digit * power > limit) return bounds;
      bounds.push_back(digit * power);
    }
  }
}

void raise_to(Counter& counter, uint64_t total) {
  counter.Increment(static_cast<double>(total) - counter.Value());
}

// Queries match a bucket's bound as text, so it must read as Python writes it: 1.0, or 1e+06.
void respell_bound(std::string& line) {
  constexpr std::string_view kLabel = ",le=\"";
  if (!line.substr(0, line.find('{')).ends_with("_bucket")) return;
  const size_t start = line.rfind(kLabel) + kLabel.size();
  const std::string bound = line.substr(start, line.find('"', start) - start);
  if (bound == "+Inf") return;
  std::string text = fmt::format("{:g}", std::stod(bound));
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  line.replace(start, bound.size(), text);
}

}  // namespace

struct Metrics::Series {
  template <typename Builder, typename... Args>
  auto& add(Builder builder, const char* name, const char* help, Args&&... args) {
    auto& family = builder.Name(std::string("vllm:") + name).Help(help).Register(registry);
    return family.Add(std::forward<Args>(args)...);
  }

  Gauge& gauge(const char* name, const char* help, Labels more = {}) {
    more.insert(labels.begin(), labels.end());
    return add(prometheus::BuildGauge(), name, help, more);
  }

  Counter& counter(const char* name, const char* help, Labels more = {}) {
    more.insert(labels.begin(), labels.end());
    return add(prometheus::BuildCounter(), name, help, more);
  }

  Histogram& histogram(const char* name, const char* help, const Bounds& bounds) {
    return add(prometheus::BuildHistogram(), name, help, labels, bounds);
  }

  Counter* ended_by(const char* reason) {
    return &counter("request_success_total", "Choices that have ended.",
                    {{"finished_reason", reason}});
  }

  Gauge* in_state(const char* state) {
    return &gauge("engine_sleep_state", "1 for the present state.", {{"sleep_state", state}});
  }

  void record(const serving::EndedChoice& choice) {
    ended.at(choice.reason)->Increment();
    prompt_length.Observe(choice.prompt_tokens);
    output_length.Observe(choice.output_tokens);
    asked_length.Observe(choice.max_tokens);
    if (!choice.timings) return;
    const serving::Timings& timings = *choice.timings;
    total_time.Observe(timings.total);
    queue_time.Observe(timings.queued);
    prefill_time.Observe(timings.prefill);
    decode_time.Observe(timings.decode);
    inference_time.Observe(timings.prefill + timings.decode);
    mean_token_time.Observe(timings.decode / std::max(choice.output_tokens - 1, 1));
  }

  void add_drafts(int positions) {
    draft_totals = {
        &counter("spec_decode_num_drafts_total", "Times that a sequence had drafts verified."),
        &counter("spec_decode_num_draft_tokens_total", "Draft tokens that were verified."),
        &counter("spec_decode_num_accepted_tokens_total", "Draft tokens that were accepted.")};
    for (int i = 0; i < positions; ++i) {
      accepted_at.push_back(&counter("spec_decode_num_accepted_tokens_per_pos_total",
                                     "Accepted tokens, by their place among the drafts.",
                                     {{"position", std::to_string(i)}}));
    }
  }

  void record(const engine::DraftCounts& drafts) {
    if (drafts.accepted.empty()) return;
    raise_to(*draft_totals[0], drafts.rounds);
    raise_to(*draft_totals[1], drafts.tokens);
    raise_to(*draft_totals[2], drafts.all_accepted());
    for (size_t i = 0; i < accepted_at.size(); ++i) raise_to(*accepted_at[i], drafts.accepted[i]);
  }

  prometheus::Registry& registry;
  Labels labels;
  Bounds lengths;
  std::array<Counter*, 3> draft_totals{};
  std::vector<Counter*> accepted_at;

  Gauge& running = gauge("num_requests_running", "Sequences that are running.");
  Gauge& waiting = gauge("num_requests_waiting", "Sequences that wait to run.");
  Gauge& cache_usage = gauge("kv_cache_usage_perc", "Share of the KV cache in use, from 0 to 1.");
  std::map<SleepState, Gauge*> sleep_states{
      {SleepState::awake, in_state("awake")},
      {SleepState::weights_offloaded, in_state("weights_offloaded")},
      {SleepState::discard_all, in_state("discard_all")}};

  Counter& prompt_tokens = counter("prompt_tokens_total", "Prompt tokens, cached ones included.");
  Counter& output_tokens = counter("generation_tokens_total", "Generated tokens.");
  Counter& preemptions = counter("num_preemptions_total", "Sequences put back for lack of cache.");
  Counter& prefix_queries = counter("prefix_cache_queries_total", "Tokens sought in the cache.");
  Counter& prefix_hits = counter("prefix_cache_hits_total", "Tokens found in the cache.");
  Counter& external_queries =
      counter("external_prefix_cache_queries_total", "Tokens sought in other caches.");
  Counter& external_hits =
      counter("external_prefix_cache_hits_total", "Tokens found in other caches.");
  Counter& feature_queries =
      counter("mm_cache_queries_total", "Items sought in the encoder's cache.");
  Counter& feature_hits =
      counter("mm_cache_hits_total", "Items found there. The encoder ran the rest.");
  std::map<Reason, Counter*> ended{
      {Reason::stop, ended_by("stop")},     {Reason::tool_calls, ended_by("stop")},
      {Reason::stuck, ended_by("error")},   {Reason::length, ended_by("length")},
      {Reason::aborted, ended_by("abort")}, {Reason::failed, ended_by("error")}};

  Histogram& first_token_time = histogram("time_to_first_token_seconds",
                                          "From arrival to the first token.", kFirstTokenBounds);
  Histogram& token_time =
      histogram("inter_token_latency_seconds", "From one token to the next.", kTokenBounds);
  Histogram& mean_token_time = histogram("request_time_per_output_token_seconds",
                                         "A sequence's mean time between tokens.", kTokenBounds);
  Histogram& total_time =
      histogram("e2e_request_latency_seconds", "From arrival to the end.", kRequestBounds);
  Histogram& queue_time =
      histogram("request_queue_time_seconds", "From arrival to the first step.", kRequestBounds);
  Histogram& prefill_time = histogram("request_prefill_time_seconds",
                                      "From the first step to the first token.", kRequestBounds);
  Histogram& decode_time =
      histogram("request_decode_time_seconds", "From the first token to the last.", kRequestBounds);
  Histogram& inference_time = histogram("request_inference_time_seconds",
                                        "From the first step to the last token.", kRequestBounds);
  Histogram& prompt_length = histogram("request_prompt_tokens", "Tokens in a prompt.", lengths);
  Histogram& output_length = histogram("request_generation_tokens", "Tokens in a choice.", lengths);
  Histogram& longest_output = histogram("request_max_num_generation_tokens",
                                        "Tokens in a request's longest choice.", lengths);
  Histogram& asked_length =
      histogram("request_params_max_tokens", "The max_tokens of a choice.", lengths);
  Histogram& choices = histogram("request_params_n", "The n of a request.", one_two_five(20));
  Histogram& step_tokens = histogram("iteration_tokens_total", "Tokens in a step.", kStepBounds);
};

struct Metrics::All {
  prometheus::Registry registry{prometheus::Registry::InsertBehavior::Merge};
  std::vector<std::unique_ptr<Series>> replicas;

  // Gateways read the one series that is there, and its time.
  void record_adapters(int replica, const engine::Statistics& statistics) {
    const std::scoped_lock lock(mutex);
    in_use[replica] = {statistics.running_adapters, statistics.waiting_adapters};
    const auto joined = [&](size_t state) {
      std::set<std::string> names;
      for (const auto& [each, own] : in_use) names.insert(own[state].begin(), own[state].end());
      return utf8::repair(fmt::format("{}", fmt::join(names, ",")));
    };
    Gauge& now = adapters->Add({{"max_lora", std::to_string(adapter_slots)},
                                {"running_lora_adapters", joined(0)},
                                {"waiting_lora_adapters", joined(1)}});
    now.SetToCurrentTime();
    if (Gauge* before = std::exchange(adapters_now, &now); before != nullptr && before != &now)
      adapters->Remove(before);
  }

  int adapter_slots = 0;
  prometheus::Family<Gauge>* adapters = nullptr;  // Null if there are no slots.
  Gauge* adapters_now = nullptr;
  std::mutex mutex;
  std::map<int, std::array<std::set<std::string>, 2>> in_use;  // Running, and waiting.
};

Metrics::Metrics(const std::string& model_name, const serving::ModelInfo& model)
    : all_(std::make_unique<All>()) {
  for (int replica = 0; replica < model.replicas; ++replica) {
    const std::string engine = std::to_string(replica);
    Series& series = *all_->replicas.emplace_back(
        new Series{.registry = all_->registry,
                   .labels = {{"engine", engine}, {"model_name", utf8::repair(model_name)}},
                   .lengths = one_two_five(model.context())});
    const Labels settings{
        {"engine", engine},
        {"block_size", std::to_string(model.scheduler.limits.page_size)},
        {"num_gpu_blocks", std::to_string(model.scheduler.pages)},
        {"cache_dtype", std::string(model.cache_type)},
        {"enable_prefix_caching", model.scheduler.prefix_caching ? "True" : "False"}};
    series.add(prometheus::BuildGauge(), "cache_config_info", "The KV cache's settings.", settings)
        .Set(1);
    if (const int drafts = model.scheduler.speculation.drafts; drafts > 0)
      series.add_drafts(drafts);
    // Nothing raises it, but a query that finds no series gives no result at all.
    series.ended_by("repetition");
  }
  record(SleepState::awake);
  all_->adapter_slots = model.scheduler.adapter_slots;
  if (all_->adapter_slots == 0) return;
  all_->adapters = &prometheus::BuildGauge()
                        .Name("vllm:lora_requests_info")
                        .Help("The adapters in use, and when that was.")
                        .Register(all_->registry);
  all_->record_adapters(0, {});
}

Metrics::~Metrics() = default;

void Metrics::record(const serving::Activity& activity) {
  Series& series = *all_->replicas[activity.replica];
  const engine::Statistics& statistics = activity.statistics;
  series.running.Set(statistics.running);
  series.waiting.Set(statistics.waiting);
  series.cache_usage.Set(statistics.cache_usage);
  if (all_->adapters != nullptr) all_->record_adapters(activity.replica, statistics);
  raise_to(series.preemptions, statistics.preemptions);
  raise_to(series.prefix_queries, statistics.prefix_queries);
  raise_to(series.prefix_hits, statistics.prefix_hits);
  raise_to(series.feature_queries, statistics.feature_queries);
  raise_to(series.feature_hits, statistics.feature_hits);
  raise_to(series.external_queries, statistics.external_queries);
  raise_to(series.external_hits, statistics.external_hits);
  series.record(statistics.drafts);
  series.prompt_tokens.Increment(static_cast<double>(activity.prompt_tokens));
  series.output_tokens.Increment(static_cast<double>(activity.output_tokens));
  if (activity.step_tokens > 0) series.step_tokens.Observe(activity.step_tokens);
  for (const double time : activity.first_token_seconds) series.first_token_time.Observe(time);
  for (const double time : activity.inter_token_seconds) series.token_time.Observe(time);
  for (const serving::EndedChoice& choice : activity.ended_choices) series.record(choice);
  for (const serving::EndedRequest& request : activity.ended_requests) {
    series.choices.Observe(request.choices);
    series.longest_output.Observe(request.longest_output);
  }
}

void Metrics::record(SleepState state) {
  for (const std::unique_ptr<Series>& series : all_->replicas) {
    for (const auto& [each, gauge] : series->sleep_states) gauge->Set(each == state ? 1 : 0);
  }
}

std::string Metrics::render() const {
  std::vector<prometheus::MetricFamily> families = all_->registry.Collect();
  for (size_t i = 0, current = families.size(); i < current; ++i) {
    if (const auto old = kOldNames.find(families[i].name); old != kOldNames.end()) {
      families.push_back(families[i]);
      families.back().name = old->second;
    }
  }
  std::istringstream lines(prometheus::TextSerializer().Serialize(families));
  std::string text;
  for (std::string line; std::getline(lines, line);) {
    respell_bound(line);
    text.append(line) += '\n';
  }
  return text;
}

}  // namespace quire::server
