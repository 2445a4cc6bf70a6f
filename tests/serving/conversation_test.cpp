#include "serving/conversation.h"

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace quire::serving {
namespace {

std::string normalize(std::string_view message, TemplateDialect dialect = {}) {
  try {
    return dump_json(normalize_conversation(parse_json(fmt::format("[{}]", message)), dialect)[0]);
  } catch (const RequestError& fault) {
    return fault.field();
  }
}

TEST(Conversation, GivesContentInTheFormThatTheTemplateTakes) {
  const auto* parts = R"({"role":"user","content":[{"type":"text","text":"oak"},"ash"]})";
  EXPECT_EQ(normalize(parts), R"({"role":"user","content":"oak\nash"})");
  EXPECT_EQ(normalize(R"({"role":"user","content":"oak"})", {.content_parts = true}),
            R"({"role":"user","content":[{"type":"text","text":"oak"}]})");
  EXPECT_EQ(normalize(R"({"role":"tool","content":["oak"]})", {.content_parts = true}),
            R"({"role":"tool","content":"oak"})");
}

TEST(Conversation, KeepsTheDeveloperRoleOnlyForATemplateThatKnowsIt) {
  const auto* message = R"({"role":"developer","content":"x"})";
  EXPECT_EQ(normalize(message), R"({"role":"system","content":"x"})");
  EXPECT_EQ(normalize(message, {.developer_role = true}), message);
}

TEST(Conversation, DropsWhatAClientEchoesAsEmpty) {
  EXPECT_EQ(normalize(R"({"role":"assistant","content":null,"name":null,"tool_calls":[]})"),
            R"({"role":"assistant","content":""})");
}

TEST(Conversation, ParsesTheArgumentsOfEarlierCalls) {
  EXPECT_EQ(normalize(R"({"role":"assistant","tool_calls":[
                {"id":"c","function":{"name":"paint","arguments":"{\"wall\":1,\"coats\":2}"}}]})"),
            R"({"role":"assistant","content":"","tool_calls":[)"
            R"({"id":"c","function":{"name":"paint","arguments":{"wall":1,"coats":2}}}]})");
}

TEST(Conversation, GivesThePathOfAFault) {
  EXPECT_EQ(normalize(""), "messages");
  EXPECT_EQ(normalize("7"), "messages[0]");
  EXPECT_EQ(normalize(R"({"content":"x"})"), "messages[0].role");
  EXPECT_EQ(normalize(R"({"role":"user","content":7})"), "messages[0].content");
  EXPECT_EQ(normalize(R"({"role":"user","content":["a",{"type":"file"}]})"),
            "messages[0].content[1].type");
  EXPECT_EQ(normalize(R"({"role":"a","tool_calls":[{"function":{"name":"f","arguments":"{"}}]})"),
            "messages[0].tool_calls[0].function.arguments");
}

}  // namespace
}  // namespace quire::serving
