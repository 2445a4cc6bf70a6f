#pragma once

#include "cli/flags/values.h"

namespace quire::cli::bench {

// The share by which random lengths vary.
inline Value spread(double& target) {
  return word("SHARE", "0", [&target](const std::string& given) {
    target = parse_number(given);
    if (target < 0 || target >= 1) throw Error("must be at least 0 and below 1");
  });
}

}  // namespace quire::cli::bench
