#pragma once

#include <string>

#include "cli/flags/flag.h"
#include "serving/options.h"

namespace quire::cli {

// The flags of a server that works with other instances, or with a router that follows its cache.
class TransferFlags {
 public:
  FlagGroup group();

  // After parsing. Throws a UsageError.
  void finish(serving::Options& options) const;

 private:
  std::string transfer_config_;
  std::string events_config_;
  serving::TransferOptions transfer_;
  serving::EventOptions events_;
};

}  // namespace quire::cli
