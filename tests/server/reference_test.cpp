// With QUIRE_UPDATE_DOCS=1, this rewrites the field tables in docs/ where it would otherwise fail.

#include <filesystem>
#include <fstream>
#include <map>

#include <gtest/gtest.h>

#include "base/environment.h"
#include "base/file.h"
#include "server/anthropic/messages.h"
#include "server/audio/transcriptions.h"
#include "server/pooling/pooling.h"
#include "server/responses/responses.h"
#include "server/routes.h"

namespace quire::server {
namespace {

void check_page(const char* file, const std::map<std::string, std::string>& tables) {
  const auto path = std::filesystem::path(QUIRE_API_PAGE).replace_filename(file);
  const std::string page = read_file(path);
  std::string current = page;
  for (const auto& [name, table] : tables) {
    const std::string marker = "<!-- fields: " + name + " -->\n";
    ASSERT_NE(current.find(marker), std::string::npos) << marker;
    const size_t start = current.find(marker) + marker.size();
    current.replace(start, current.find("<!-- end -->", start) - start, "\n" + table + "\n");
  }
  if (environment_switch("QUIRE_UPDATE_DOCS")) {
    std::ofstream(path) << current;
  } else {
    EXPECT_EQ(page, current) << "Run this test with QUIRE_UPDATE_DOCS=1.";
  }
}

TEST(Reference, ListsTheFieldsAsTheyAreDeclared) {
  check_page("api.md", {{"generation", describe_generation()},
                        {"completion", describe_completion()},
                        {"conversation", describe_conversation()},
                        {"chat", describe_chat_completion()},
                        {"tokenize", describe_tokenize()},
                        {"detokenize", describe_detokenize()}});
  check_page("pooling.md", {{"common", pooling::describe_common()},
                            {"inputs", pooling::describe_inputs()},
                            {"vectors", pooling::describe_vectors()},
                            {"score", pooling::describe_score()},
                            {"rerank", pooling::describe_rerank()}});
  check_page("responses.md", {{"responses", responses::describe_fields()}});
  check_page("speech.md", {{"audio", audio::describe_fields()}});
  check_page("messages.md", {{"prompt", anthropic::describe_prompt()},
                             {"generation", anthropic::describe_generation()}});
}

}  // namespace
}  // namespace quire::server
