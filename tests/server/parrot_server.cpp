// The real server over the parrot, for tests that must force text or make a step misbehave.
// Usage: parrot_server FOLDER [FLAGS], with the flags of `quire serve` that are not the engine's.

#include <cstdio>

#include "base/error.h"
#include "cli/flags/parser.h"
#include "cli/flags/values.h"
#include "cli/request_flags.h"
#include "cli/server_flags.h"
#include "server/server.h"
#include "serving/parrot.h"

namespace quire::cli {
namespace {

constexpr int kContext = 65536;

Value milliseconds(std::chrono::milliseconds& target) {
  return word("N", "", [&target](const std::string& given) {
    target = std::chrono::milliseconds(std::stoi(given));
  });
}

void serve_parrot(const std::filesystem::path& folder, const Words& arguments) {
  serving::Options serving;
  server::Options server{.host = "127.0.0.1", .port = 0};
  const FlagGroup timeouts{"Timeouts",
                           {{"--idle-ms", milliseconds(server.timeouts.idle)},
                            {"--stall-ms", milliseconds(server.timeouts.stall)}}};
  parse({server_flags(serving, server), operation_flags(server), request_flags(serving, server),
         timeouts},
        arguments);
  const auto load = [&] {
    return std::make_unique<serving::Service>(test::parrot(text::Tokenizer(folder), kContext),
                                              folder, serving);
  };
  server::serve(load, "parrot", server);
}

}  // namespace
}  // namespace quire::cli

int main(int argc, char** argv) {
  QUIRE_CHECK(argc >= 2);
  try {
    quire::cli::serve_parrot(argv[1], {argv + 2, argv + argc});
  } catch (const quire::Error& fault) {
    std::fprintf(stderr, "%s\n", fault.what());
  }
  return 1;
}
