#include <sstream>

#include "base/strings.h"
#include "cli/bench/serve/report.h"
#include "cli/bench/serve/settings.h"
#include "cli/bench/values.h"

namespace quire::cli::bench {
namespace {

// "KEY=VALUE", with any separator.
std::pair<std::string, std::string> split_pair(std::string_view given, char separator) {
  const size_t at = given.find(separator);
  if (at == std::string_view::npos || trim(given.substr(0, at)).empty())
    throw Error("takes words of the form NAME{}VALUE", separator);
  return {std::string(trim(given.substr(0, at))), std::string(trim(given.substr(at + 1)))};
}

Words split_list(const std::string& given) {
  Words items;
  std::istringstream stream(given);
  for (std::string item; std::getline(stream, item, ',');) items.emplace_back(trim(item));
  return items;
}

Value pairs(Pairs& target) {
  return {Shape::words, "NAME=VALUE...", "", [&target](const Words& words) {
            for (const std::string& given : words) {
              if (has_control(given))
                throw Error("cannot hold a line break or another control character");
              target.push_back(split_pair(given, '='));
            }
          }};
}

Value positive_or_infinite(double& target) {
  return word("X|inf", fmt::format("{}", target), [&target](const std::string& given) {
    target = lower_case(given) == "inf" ? kInfinity : parse_number(given);
    if (target < 1e-3) throw Error("must be inf, or at least 0.001");
  });
}

// Its range is the server's to judge.
Value sampling_field(BodySettings& body, const char* field) {
  return word("X", "", [&body, field](const std::string& given) {
    body.sampling[field] = parse_number(given);
  });
}

Value metrics(Words& target) {
  return word("NAME,...", join(target, ","), [&target](const std::string& given) {
    target = split_list(given);
    const Words known = metric_names();
    for (const std::string& name : target) {
      if (std::ranges::count(known, name) == 0) throw Error("can name {}", join(known, ", "));
    }
  });
}

Value percentages(std::vector<double>& target) {
  return word("P,...", "99", [&target](const std::string& given) {
    target.clear();
    for (const std::string& item : split_list(given)) {
      target.push_back(parse_number(item));
      if (target.back() < 0 || target.back() > 100) throw Error("must be from 0 to 100");
    }
  });
}

Value goodput(std::map<std::string, double>& target) {
  return {Shape::words, "NAME:MS...", "", [&target](const Words& words) {
            for (const std::string& given : words) {
              const auto [name, limit] = split_pair(given, ':');
              if (name != "ttft" && name != "tpot" && name != "e2el")
                throw Error("can name ttft, tpot and e2el, and not '{:.100}'", name);
              target[name] = parse_number(limit);
              if (target[name] < 0) throw Error("cannot be negative");
            }
          }};
}

FlagGroup server_group(ServerSettings& server) {
  return {
      "Server under test",
      {
          {"--backend",
           choice(server.backend,
                  {{"openai", "openai"}, {"vllm", "vllm"}, {"openai-chat", "openai-chat"}}),
           "The first two both use completions."},
          {"--base-url", any_text(server.base_url, "URL"), "Wins over --host and --port."},
          {"--host", any_text(server.host, "HOST"), "The server's address."},
          {"--port", integer(server.port, 1), "The server's port."},
          {"--endpoint", any_text(server.endpoint, "PATH"),
           "By default /v1/completions, or /v1/chat/completions for openai-chat."},
          {"--api-key", secret(any_text(server.api_key, "KEY")), "Sent as a bearer token.",
           "OPENAI_API_KEY"},
          {"--header", secret(pairs(server.headers)), "Further headers, which win over the key."},
          {"--insecure", toggle(server.insecure), "Do not verify the server's certificate."},
          {kModelFlag, any_text(server.model, "MODEL"),
           "By default the first that the server lists."},
          {"--lora-modules", list(server.adapters, "NAME"),
           "Send each request to one of these adapters."},
          {"--lora-assignment",
           choice(server.adapters_take_turns, {{"random", false}, {"round-robin", true}}),
           "How a request gets its adapter."},
          {"--served-model-name", any_text(server.served_name, "NAME"),
           "The name in requests, if it is not MODEL."},
          {"--tokenizer", any_text(server.tokenizer, "MODEL"),
           "Take the tokenizer from another model."},
          {"--skip-tokenizer-init", toggle(server.skip_tokenizer),
           "Load no tokenizer. Random prompts are then token ids."},
          {"--ready-check-timeout-sec", integer(server.ready_seconds, 0),
           "Wait this long for a trial request to succeed. 0 sends none."},
      }};
}

// Of two flags that set one variable, the later row wins.
FlagGroup dataset_group(DatasetSettings& data) {
  using enum DatasetKind;
  return {
      "Dataset",
      {
          {"--dataset-name",
           choice(data.kind, {{"random", random},
                              {"sharegpt", sharegpt},
                              {"custom", custom},
                              {"prefix_repetition", prefix_repetition}}),
           "random implies --ignore-eos."},
          {"--dataset-path", any_text(data.path, "FILE"), "For sharegpt and custom."},
          {"--num-prompts", integer(data.selection.count, -1),
           "Requests to send. For custom, 0 or -1 takes the whole file."},
          {"--seed", integer(data.seed, 0), "Seeds the prompts and their arrival times."},
          {"--disable-shuffle", inverse_toggle(data.selection.shuffle),
           "Keep the prompts in order."},
          {"--no-oversample", inverse_toggle(data.selection.repeat),
           "Send fewer requests if a file is short, rather than repeat prompts."},
          {"--random-input-len", integer(data.random.input_tokens, 1),
           "Tokens in each prompt, with special ones such as BOS."},
          {"--random-output-len", integer(data.random.output_tokens, 1), "Tokens in each output."},
          {"--random-prefix-len", integer(data.random.prefix_tokens, 0),
           "Further tokens that begin every prompt alike."},
          {"--random-range-ratio", spread(data.random.spread),
           "Lengths vary by this share, up and down."},
          {"--sharegpt-output-len", integer(data.sharegpt_output_tokens, 1),
           "The most tokens in each output. By default those of the reply in the file."},
          {"--custom-output-len", integer(data.custom_output_tokens, -1),
           "The most tokens in each output. -1 takes each line's output_tokens."},
          {"--skip-chat-template", toggle(data.skip_chat_template),
           "Send custom prompts as they are."},
          {"--chat-template-kwargs", json_object(data.template_variables),
           "Variables for the template of custom prompts."},
          {"--prefix-repetition-prefix-len", integer(data.prefixed.prefix_tokens, 0),
           "Tokens in each shared prefix."},
          {"--prefix-repetition-suffix-len", integer(data.prefixed.suffix_tokens, 0),
           "Tokens of each prompt's own."},
          {"--prefix-repetition-num-prefixes", integer(data.prefixed.prefixes, 1),
           "--num-prompts is rounded down to a multiple of this."},
          {"--prefix-repetition-output-len", integer(data.prefixed.output_tokens, 1),
           "The most tokens in each output."},
          {"--input-len",
           word("N", "",
                [&data](const std::string& given) {
                  integer(data.random.input_tokens, 1).store({given});
                }),
           "As --random-input-len, and wins over it."},
          {"--output-len", integer(data.output_tokens, 1),
           "Wins over the output length of every dataset."},
      }};
}

FlagGroup traffic_group(TrafficSettings& traffic) {
  return {"Traffic",
          {
              {"--request-rate", positive_or_infinite(traffic.rate),
               "Requests a second. With inf, all arrive at the start."},
              {"--burstiness", positive_or_infinite(traffic.burstiness),
               "The gamma shape of the gaps: 1 is Poisson, less is burstier, and inf is even."},
              {"--max-concurrency", integer(traffic.max_concurrency, 1),
               "The most requests that are open. Others wait in the client."},
              {"--num-warmups", integer(traffic.warmups, 0),
               "Copies of the first request to send beforehand."},
              {"--disable-tqdm", inverse_toggle(traffic.shows_progress), "Show no progress."},
          }};
}

FlagGroup body_group(BodySettings& body) {
  constexpr std::string_view kSent = "Sent if it is given.";
  return {"Fields of each request",
          {
              {"--temperature", sampling_field(body, "temperature"), kSent},
              {"--top-p", sampling_field(body, "top_p"), kSent},
              {"--top-k", integer(body.top_k, -1), kSent},
              {"--min-p", sampling_field(body, "min_p"), kSent},
              {"--frequency-penalty", sampling_field(body, "frequency_penalty"), kSent},
              {"--presence-penalty", sampling_field(body, "presence_penalty"), kSent},
              {"--repetition-penalty", sampling_field(body, "repetition_penalty"),
               "Completions get 1 by default."},
              {"--logprobs", integer(body.logprobs, 0), "Alternatives for each token."},
              {"--ignore-eos", toggle(body.ignore_eos), "Run each output to its full length."},
              {"--extra-body", json_object(body.extra),
               "Members that win over all others. A null removes one."},
              {"--request-id-prefix", any_text(body.id_prefix, "TEXT"),
               "X-Request-Id is this and the request's number. By default it is random."},
          }};
}

FlagGroup report_group(ReportSettings& report) {
  return {
      "Results",
      {
          {"--percentile-metrics", metrics(report.metrics),
           "Also e2el, client_queue_time and e2el_including_client_queue."},
          {"--metric-percentiles", percentages(report.percentages), "Beside the mean and median."},
          {"--goodput", goodput(report.goodput_ms),
           "Limits on ttft, tpot or e2el. A good request keeps them all."},
          {"--save-result", toggle(report.save), "Write the results as JSON."},
          {"--save-detailed", toggle(report.detailed),
           "Put each request's times and text there too."},
          {"--append-result", toggle(report.append),
           "As --save-result, but add a line to the file."},
          {"--result-dir", any_text(report.folder, "FOLDER"), "It is made if it is missing."},
          {"--result-filename", any_text(report.file, "FILE"),
           "By default LABEL-RATEqps[-concurrencyN]-MODEL-DATE.json."},
          {"--label", any_text(report.label, "TEXT"),
           "In the file's name, it replaces the backend."},
          {"--metadata", pairs(report.metadata), "Further members of the JSON."},
      }};
}

FlagGroup other_vllm_flags() {
  return {"Other benchmark flags of vLLM",
          {
              // Most belong to a dataset or a feature that is refused.
              {"--blazedit-max-distance", ignored(Shape::word)},
              {"--blazedit-min-distance", ignored(Shape::word)},
              {"--hf-name", ignored(Shape::word)},
              {"--hf-output-len", ignored(Shape::word)},
              {"--hf-split", ignored(Shape::word)},
              {"--hf-subset", ignored(Shape::word)},
              {"--no-reranker", ignored(Shape::toggle)},
              {"--no-stream", ignored(Shape::toggle)},
              {"--ramp-up-end-rps", ignored(Shape::word)},
              {"--ramp-up-start-rps", ignored(Shape::word)},
              {"--random-mm-base-items-per-request", ignored(Shape::word)},
              {"--random-mm-bucket-config", ignored(Shape::word)},
              {"--random-mm-limit-mm-per-prompt", ignored(Shape::word)},
              {"--random-mm-num-mm-items-range-ratio", ignored(Shape::word)},
              {"--sonnet-input-len", ignored(Shape::word)},
              {"--sonnet-output-len", ignored(Shape::word)},
              {"--sonnet-prefix-len", ignored(Shape::word)},
              {"--spec-bench-category", ignored(Shape::word)},
              {"--spec-bench-output-len", ignored(Shape::word)},
              {"--timeline-itl-thresholds", ignored(Shape::word)},
              {"--trust-remote-code", ignored(Shape::toggle)},

              {"--enable-multimodal-chat", missing(Shape::toggle)},
              {"--plot-dataset-stats", missing(Shape::toggle)},
              {"--plot-timeline", missing(Shape::toggle)},
              {"--probe-request-rate", missing(Shape::word, {"0"})},
              {"--profile", missing(Shape::toggle)},
              {"--ramp-up-strategy", missing(Shape::word)},
              {"--random-batch-size", missing(Shape::word, {"1"})},
              {"--self-timed", missing(Shape::toggle)},
              {"--tokenizer-mode", missing(Shape::word, {"auto", "hf"})},
              {"--use-beam-search", missing(Shape::toggle)},
          }};
}

}  // namespace

FlagTable serve_flags(Settings& settings) {
  return {server_group(settings.server),   dataset_group(settings.dataset),
          traffic_group(settings.traffic), body_group(settings.body),
          report_group(settings.report),   other_vllm_flags()};
}

}  // namespace quire::cli::bench
