// With QUIRE_UPDATE_DOCS=1, this rewrites the tables of docs/api.md where it would otherwise fail.

#include <fstream>
#include <map>

#include <gtest/gtest.h>

#include "base/environment.h"
#include "base/file.h"
#include "server/routes.h"

namespace quire::server {
namespace {

TEST(Reference, ListsTheFieldsAsTheyAreDeclared) {
  const std::map<std::string, std::string> tables{
      {"generation", describe_generation()},     {"completion", describe_completion()},
      {"conversation", describe_conversation()}, {"chat", describe_chat_completion()},
      {"tokenize", describe_tokenize()},         {"detokenize", describe_detokenize()}};
  const std::string page = read_file(QUIRE_API_PAGE);
  std::string current = page;
  for (const auto& [name, table] : tables) {
    const std::string marker = "<!-- fields: " + name + " -->\n";
    ASSERT_NE(current.find(marker), std::string::npos) << marker;
    const size_t start = current.find(marker) + marker.size();
    current.replace(start, current.find("<!-- end -->", start) - start, "\n" + table + "\n");
  }
  if (environment_switch("QUIRE_UPDATE_DOCS")) {
    std::ofstream(QUIRE_API_PAGE) << current;
  } else {
    EXPECT_EQ(page, current) << "Run this test with QUIRE_UPDATE_DOCS=1.";
  }
}

}  // namespace
}  // namespace quire::server
