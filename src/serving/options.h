#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cluster/publisher.h"
#include "serving/engine_options.h"
#include "serving/structure.h"

namespace quire::serving {

// How a message's content reaches the chat template.
enum class ContentFormat {
  automatic,  // As the template expects.
  string,
  parts,
};

// Where a request's unset sampling options come from.
struct GenerationOptions {
  bool use_config = true;        // If off, generation_config.json supplies only its EOS tokens.
  std::filesystem::path folder;  // Holds generation_config.json. Empty takes the model's.
  std::string overrides;         // A JSON object whose members replace the file's.
};

// New requests are refused while either bound is reached. 0 sets no bound.
struct QueueBounds {
  int64_t sequences = 8192;            // Waiting or running.
  int64_t prompt_tokens = 64'000'000;  // Of sequences that have no output yet.
};

// How an instance hands the cache of a prompt to another.
struct TransferOptions {
  bool leases = true;       // Whether it listens for those that want its pages.
  bool recomputes = false;  // Otherwise a request fails if its pages do not come.
  std::string host = "localhost";
  uint16_t port = 5600;   // 0 takes a free one.
  std::string engine_id;  // Empty takes a random one.
  std::chrono::milliseconds lease_time = std::chrono::seconds(30);
  std::vector<std::string> allowed_hosts;  // To pull from. Empty allows any.
};

struct EventOptions {
  cluster::PublisherOptions publisher;  // For the first replica. The others take the next ports.
  std::string hash_seed = "vllm-none-hash";
};

// Where images, video and sound may come from, and how large they may be.
struct MediaOptions {
  std::string local_root;            // Empty refuses local files.
  std::vector<std::string> domains;  // Empty allows any.
  bool private_addresses = false;
  bool redirects = true;
  int image_seconds = 5;  // To download one.
  int video_seconds = 30;
  int audio_seconds = 10;
  int64_t image_pixels = 178'956'970;
  int audio_mebibytes = 25;
  int audio_duration = 3600;                 // In seconds.
  uint64_t cache_bytes = uint64_t{1} << 30;  // For images and videos that have been processed.
};

struct Options {
  EngineOptions engine;

  std::string tokenizer;        // A folder or a Hub name. Empty takes the model's.
  bool skip_tokenizer = false;  // Prompts and results are token ids only.

  std::optional<std::string> chat_template;  // A file, a named template, or the template itself.
  ContentFormat content_format = ContentFormat::automatic;
  std::string template_variables;  // A JSON object. A request's own variables win.

  std::string tool_parser;       // Empty takes the one that the chat template implies.
  std::string reasoning_parser;  // Likewise.
  StructureOptions structure;

  GenerationOptions generation;
  uint64_t seed = 0;      // Requests that bring no seed draw one from this.
  int max_logprobs = 20;  // -1 allows the whole vocabulary.
  Sampling::Scores scores = Sampling::Scores::raw_logprobs;
  QueueBounds queue;
  MediaOptions media;
  std::optional<TransferOptions> transfer;
  std::optional<EventOptions> events;
};

}  // namespace quire::serving
