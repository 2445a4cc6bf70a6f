// The real server over the parrot, for tests that must force text or make a step misbehave.
// Usage: parrot_server FOLDER [IDLE_MS STALL_MS]

#include "base/error.h"
#include "server/server.h"
#include "serving/parrot.h"

int main(int argc, char** argv) {
  using namespace quire;
  QUIRE_CHECK(argc == 2 || argc == 4);
  constexpr int kContext = 65536;
  const std::filesystem::path folder = argv[1];
  const auto load = [&] {
    return std::make_unique<serving::Service>(test::parrot(text::Tokenizer(folder), kContext),
                                              folder, serving::Options());
  };
  server::Options options{.host = "127.0.0.1", .port = 0};
  if (argc == 4) {
    options.timeouts = {.idle = std::chrono::milliseconds(std::stoi(argv[2])),
                        .stall = std::chrono::milliseconds(std::stoi(argv[3]))};
  }
  server::serve(load, "parrot", options);
}
