#pragma once

#include <optional>
#include <string>

#include "cli/flags/flag.h"
#include "serving/engine_options.h"

namespace quire::cli {

// --speculative-config, and the flags that stand for its keys.
class SpeculationFlags {
 public:
  FlagGroup group();

  // After parsing. `model` is the one that is served.
  serving::SpeculationOptions options(const std::string& model) const;

 private:
  std::string config_;
  std::optional<std::string> method_;
  std::optional<std::string> model_;
  std::optional<int> drafts_;
};

}  // namespace quire::cli
