#include "server/turn.h"

#include <gtest/gtest.h>

namespace quire::server {
namespace {

TEST(Turn, EndsAnOpenCallBeforeTheTextOfItsLastStretch) {
  Turn turn;
  turn.add({.tool_calls = {{0, "id0", "paint", "{"}}}, nullptr);
  turn.add({.text = "And", .tool_calls = {{0, "", "", "}"}, {1, "id1", "ring", "{}"}}}, nullptr);
  std::vector<std::string> contents;
  for (const Block& block : turn.blocks()) contents.push_back(block.name + block.content);
  EXPECT_EQ(contents, (std::vector<std::string>{"paint{}", "And", "ring{}"}));
}

}  // namespace
}  // namespace quire::server
