#pragma once

#include <string>

#include "server/server.h"
#include "serving/options.h"

namespace quire::server::batch {

// "-" is standard input or output.
struct Paths {
  std::string input;
  std::string output;
};

// Opens the files, loads the model, and has the server's routes answer each line. Throws an Error
// if it cannot start. Otherwise it ends the process, without waiting for the device: with status 0
// once every line has a result, 128 plus the number of a SIGINT or SIGTERM, or 1 if a file or the
// engine fails. Call it before starting any thread.
[[noreturn]] void run(const Paths& paths, serving::Options serving_options, Options options);

}  // namespace quire::server::batch
