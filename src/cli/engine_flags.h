#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/flags/flag.h"
#include "cli/speculation_flags.h"
#include "cli/transfer_flags.h"
#include "serving/options.h"

namespace quire::cli {

// The flags of every command that loads a model.
class EngineFlags {
 public:
  // What `options` holds now is the default.
  explicit EngineFlags(serving::Options& options) : options_(options) {}

  void add_to(FlagTable& table);

  // Settles what depends on more than one flag. Call it after parsing, before any thread starts.
  void finish(const Words& served_names = {}, bool is_headless = false);

 private:
  FlagGroup model_group();
  FlagGroup device_group();
  FlagGroup scheduling_group();
  FlagGroup environment_group();

  serving::Options& options_;
  SpeculationFlags speculation_;
  TransferFlags transfer_;
  std::string config_file_;
  std::string default_model_;
  std::string rope_scaling_;
  std::optional<uint64_t> cpu_cache_bytes_;
};

}  // namespace quire::cli
