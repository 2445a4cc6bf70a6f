#pragma once

// What the flags of `quire bench serve` say.

#include <limits>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/bench/workload.h"
#include "cli/flags/flag.h"

namespace quire::cli::bench {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Pairs = std::vector<std::pair<std::string, std::string>>;

struct ServerSettings {
  std::string backend = "openai";
  std::string base_url;
  std::string host = "127.0.0.1";
  int port = 8000;
  std::string endpoint;
  std::string api_key;
  Pairs headers;
  bool insecure = false;
  std::string model;
  std::string served_name;
  std::vector<std::string> adapters;
  bool adapters_take_turns = false;
  std::string tokenizer;
  bool skip_tokenizer = false;
  int ready_seconds = 0;

  bool chats() const { return backend == "openai-chat"; }
};

enum class DatasetKind { random, sharegpt, custom, prefix_repetition };

struct PrefixShape {
  int prefix_tokens = 256;
  int suffix_tokens = 256;
  int prefixes = 10;
  int output_tokens = 128;
};

struct DatasetSettings {
  DatasetKind kind = DatasetKind::random;
  std::string path;
  Selection selection{.count = 1000};
  uint64_t seed = 0;
  RandomShape random{.input_tokens = 1024, .output_tokens = 128};
  PrefixShape prefixed;
  std::optional<int> sharegpt_output_tokens;
  int custom_output_tokens = 256;    // -1 takes them from the file.
  std::optional<int> output_tokens;  // Wins over those of each kind.
  bool skip_chat_template = false;
  std::string template_variables;
};

struct TrafficSettings {
  double rate = kInfinity;  // Requests a second.
  double burstiness = 1;
  std::optional<int> max_concurrency;
  int warmups = 0;
  bool shows_progress = true;
};

struct BodySettings {
  std::map<std::string, double> sampling;  // By the name of the field.
  std::optional<int> top_k;
  std::optional<int> logprobs;
  bool ignore_eos = false;
  std::string extra;  // A JSON object.
  std::optional<std::string> id_prefix;
};

struct ReportSettings {
  Words metrics{"ttft", "tpot", "itl"};
  std::vector<double> percentages{99};
  std::map<std::string, double> goodput_ms;  // By the name of the metric.
  bool save = false;
  bool detailed = false;
  bool append = false;
  std::string folder;
  std::string file;
  std::optional<std::string> label;
  Pairs metadata;
};

struct Settings {
  ServerSettings server;
  DatasetSettings dataset;
  TrafficSettings traffic;
  BodySettings body;
  ReportSettings report;
};

FlagTable serve_flags(Settings& settings);

}  // namespace quire::cli::bench
