// The real server over the parrot, for tests that must force text or make a step misbehave.
// Usage: parrot_server FOLDER

#include "base/error.h"
#include "server/server.h"
#include "serving/parrot.h"

int main(int argc, char** argv) {
  using namespace quire;
  QUIRE_CHECK(argc == 2);
  constexpr int kContext = 65536;
  const std::filesystem::path folder = argv[1];
  const auto load = [&] {
    return std::make_unique<serving::Service>(test::parrot(text::Tokenizer(folder), kContext),
                                              folder, serving::Options());
  };
  server::serve(load, "parrot", {.host = "127.0.0.1", .port = 0});
}
