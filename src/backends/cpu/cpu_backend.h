#pragma once

#include <memory>
#include <string>
#include <vector>

#include "program/backend.h"

namespace quire::cpu {

struct Options {
  int threads = 0;              // 0 takes one for each core that the process may use.
  std::string instruction_set;  // One of instruction_sets(). Empty takes the fastest.
};

// Those that this processor can run, fastest first, from "avx512", "avx2" and "portable".
std::vector<std::string> instruction_sets();

std::unique_ptr<Backend> make_backend(const Options& options);

}  // namespace quire::cpu
