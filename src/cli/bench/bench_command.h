#pragma once

#include <filesystem>

#include "base/json.h"
#include "cli/bench/runner.h"
#include "cli/command.h"
#include "cli/engine_flags.h"

namespace quire::cli::bench {

// What the benchmarks that load a model have in common.
class BenchCommand : public Command {
 protected:
  // The command's own flags, then the shared ones.
  FlagTable flags_with(FlagGroup own);

  // Finds or downloads the model.
  std::filesystem::path locate_model();

  // Writes to the file of --output-json, if there is one.
  void save(const Json& results) const;

  serving::Options options;
  Runner::Options sampling;

 private:
  EngineFlags engine_flags_{options};
  std::filesystem::path output_;
};

}  // namespace quire::cli::bench
