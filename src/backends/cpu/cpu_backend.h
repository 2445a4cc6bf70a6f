#pragma once

#include <memory>
#include <string>
#include <vector>

#include "program/backend.h"

namespace quire::cpu {

struct Options {
  int threads = 0;              // 0 takes one for each core that the process may use.
  std::string instruction_set;  // One of instruction_sets(). Empty takes the fastest.
  // If there are any, each thread is pinned to one of these, and by default each has a thread.
  std::vector<int> processors;
};

// Those that this processor can run, fastest first. The last is "portable".
std::vector<std::string> instruction_sets();

std::unique_ptr<Backend> make_backend(const Options& options);

}  // namespace quire::cpu
