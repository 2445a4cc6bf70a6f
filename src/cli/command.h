#pragma once

#include <memory>

#include "cli/flags/flag.h"
#include "cli/flags/parser.h"

namespace quire::cli {

class Command {
 public:
  virtual ~Command() = default;

  // The flags store their values in the command.
  virtual FlagTable flags() = 0;

  // Throws an Error if it fails.
  virtual void run(const Parsed& parsed) = 0;
};

std::unique_ptr<Command> make_serve();
std::unique_ptr<Command> make_chat();
std::unique_ptr<Command> make_complete();
std::unique_ptr<Command> make_run_batch();
std::unique_ptr<Command> make_bench_serve();
std::unique_ptr<Command> make_bench_ops();
std::unique_ptr<Command> make_bench_latency();
std::unique_ptr<Command> make_bench_throughput();

}  // namespace quire::cli
