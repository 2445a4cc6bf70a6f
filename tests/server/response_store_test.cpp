#include <gtest/gtest.h>

#include "server/responses/store.h"

namespace quire::server {
namespace {

StoredResponse running(std::string body) {
  return {.body = std::move(body), .background = true, .cancelled_body = "cancelled"};
}

TEST(ResponseStore, ForgetsWhatWasUsedLongestAgo) {
  ResponseStore store({.responses = 2});
  store.add("a", {.body = "A"});
  store.add("b", {.body = "B"});
  store.find("a");
  store.add("c", {.body = "C"});
  EXPECT_EQ(store.find("b"), nullptr);
  EXPECT_EQ(store.find("a")->body, "A");
  EXPECT_EQ(store.find("c")->body, "C");
}

TEST(ResponseStore, CountsTheConversationAgainstItsBytes) {
  ResponseStore store({.bytes = 3000});
  StoredResponse large;
  large.transcript.add_text("user", std::string(2000, 'x'));
  store.add("a", large);
  store.add("b", large);
  EXPECT_EQ(store.find("a"), nullptr);
  EXPECT_NE(store.find("b"), nullptr);
}

TEST(ResponseStore, KeepsWhatRunsAndRefusesMore) {
  ResponseStore store({.responses = 1});
  store.add("a", running("A"));
  EXPECT_THROW(store.add("b", running("B")), serving::Unavailable);
  store.add("c", {.body = "C"});
  EXPECT_TRUE(store.find("a")->running());
  store.finish("a", {.body = "done"});
  EXPECT_NO_THROW(store.add("b", running("B")));
}

TEST(ResponseStore, CancellingAbortsAndOutlastsTheResult) {
  bool aborted = false;
  ResponseStore store({});
  store.add("a", running("A"));
  store.keep_going("a", serving::Generation([&] { aborted = true; }));
  EXPECT_FALSE(aborted);
  store.cancel("a");
  EXPECT_TRUE(aborted);
  store.finish("a", {.body = "done"});
  EXPECT_EQ(store.find("a")->body, "cancelled");
}

}  // namespace
}  // namespace quire::server
