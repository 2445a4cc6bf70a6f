// Random turns are written out in each way that Harmony allows, and must be read back.

#include <gtest/gtest.h>

#include "support/random.h"
#include "text/parsers/checks.h"

namespace quire::text::parsers {
namespace {

struct Turn {
  std::string output;
  Parsed expected;
};

void add_line(std::string& lines, std::string_view line) {
  if (!line.empty()) lines.append(lines.empty() ? "" : "\n").append(line);
}

Turn random_turn(test::Random& random) {
  const auto pick = [&](const Words& words) {
    return std::string(words[random.between(0, static_cast<int>(words.size()) - 1)]);
  };
  Turn turn;
  for (int left = random.between(1, 4); left > 0; --left) {
    const std::string channel = pick({"analysis", "commentary", "final"});
    const std::string type = pick({"", " <|constrain|>json", "<|constrain|>json"});
    std::string header = "<|channel|>" + channel;
    std::string body = pick({"", "Hm.", " é\n", "to=functions.paint", "final", R"({"a": 1})"});
    std::string end = left > 1 ? "<|end|>" : pick({"", "<|end|>", "<|return|>"});
    if (random.between(0, 2) == 0) {
      const std::string name = pick({"paint", "ring_bell", "a.b-c"});
      const std::string recipient = pick({" to=functions.", " to="}) + name;
      header.insert(random.between(0, 1) == 0 ? 0 : header.size(), recipient);
      header += type.empty() ? pick({"", " json"}) : type;
      body = pick({"{}", R"({"wall": "é to=x", "size": [1, {}]})"});
      end = pick({"<|call|>", end});
      turn.expected.calls.push_back({static_cast<int>(turn.expected.calls.size()), name, body});
    } else {
      header += type;
      add_line(channel == "analysis" ? turn.expected.reasoning : turn.expected.text, body);
    }
    turn.output +=
        fmt::format("{}<|message|>{}{}{}", header, body, end, left > 1 ? "<|start|>assistant" : "");
  }
  return turn;
}

Syntax harmony() {
  return Syntax({.reasoning = find_reasoning_format("openai_gptoss", ""),
                 .calls = find_tool_format("openai", ""),
                 .tools = sample_tools()});
}

TEST(Harmony, ReadsAnyTurnInAnyPieces) {
  test::Random random(1);
  const Syntax syntax = harmony();
  for (int round = 0; round < 500; ++round) {
    const auto [output, expected] = random_turn(random);
    ASSERT_EQ(parse(syntax, output).parsed, expected) << output;
    ASSERT_EQ(broken_promise(syntax, output, [&] { return random.between(1, 12); }), "") << output;
  }
}

TEST(Harmony, GivesTheStartOfATurnThatIsCutOff) {
  test::Random random(2);
  const Syntax syntax = harmony();
  for (int round = 0; round < 100; ++round) {
    const auto [output, expected] = random_turn(random);
    for (size_t size = 0; size < output.size(); ++size) {
      const std::string begun = output.substr(0, size);
      // A marker is one token, which no limit can split.
      const bool in_marker = std::ranges::count(begun, '<') != std::ranges::count(begun, '>');
      if (in_marker || utf8::is_continuation(output[size])) continue;
      const Parsed cut = parse(syntax, begun, {.cut_off = true}).parsed;
      ASSERT_TRUE(expected.reasoning.starts_with(cut.reasoning)) << begun;
      ASSERT_TRUE(expected.text.starts_with(cut.text)) << begun;
      for (const CallPiece& call : cut.calls) {
        ASSERT_EQ(call.name, expected.calls.at(call.index).name) << begun;
        ASSERT_TRUE(expected.calls[call.index].arguments.starts_with(call.arguments)) << begun;
      }
    }
  }
}

}  // namespace
}  // namespace quire::text::parsers
