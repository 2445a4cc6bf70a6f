#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "support/random.h"
#include "text/parsers/checks.h"

namespace quire::text::parsers {
namespace {

struct Case {
  std::string_view tool_format;
  std::string_view output;
  std::string_view expected;  // As describe() puts it.
  std::string_view reasoning_format = "none";
  Place first = Place::start;

  Syntax syntax() const {
    return Syntax({.reasoning = find_reasoning_format(reasoning_format, ""),
                   .calls = find_tool_format(tool_format, ""),
                   .tools = sample_tools(),
                   .first = first});
  }
};

// «reasoning»text → name{arguments} → ...
std::string describe(const Result& result) {
  const Parsed& parsed = result.parsed;
  std::string text = (parsed.reasoning.empty() ? "" : "«" + parsed.reasoning + "»") + parsed.text;
  for (const CallPiece& call : parsed.calls) text += " → " + call.name + call.arguments;
  return text;
}

constexpr std::string_view kBoth = R"( → paint{"wall": "east", "coats": 2} → ring_bell{})";

const std::vector<Case> kTwoCalls{
    {"hermes",
     "<tool_call>\n{\"name\": \"paint\", \"arguments\": {\"wall\": \"east\", \"coats\": 2}}\n"
     "</tool_call>\n<tool_call>\n{\"name\": \"ring_bell\", \"arguments\": {}}\n</tool_call>\n",
     kBoth},
    {"llama3_json",
     R"(<|python_tag|>{"name": "paint", "parameters": {"wall": "east", "coats": 2}}; )"
     R"({"type": "function", "name": "ring_bell", "arguments": {}})",
     kBoth},
    {"llama4_json",
     R"({"name": "paint", "parameters": {"wall": "east", "coats": 2}} {"name": "ring_bell"})",
     kBoth},
    {"mistral",
     R"([TOOL_CALLS] [{"name": "paint", "arguments": {"wall": "east", "coats": 2}, "id": "a"}, )"
     R"({"arguments": {}, "name": "ring_bell"}])",
     kBoth},
    {"mistral", R"([TOOL_CALLS]paint[ARGS]{"wall": "east", "coats": 2}[TOOL_CALLS]ring_bell{})",
     kBoth},
    {"mistral",
     R"([TOOL_CALLS]paint[CALL_ID]a1[ARGS]{"wall": "east", "coats": 2}[TOOL_CALLS]ring_bell[ARGS])",
     kBoth},
    {"qwen3_coder",
     "<tool_call>\n<function=paint>\n<parameter=wall>\neast\n</parameter>\n<parameter=coats>\n2\n"
     "</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=ring_bell>\n</function>\n"
     "</tool_call>",
     kBoth},
    {"pythonic", R"([paint(wall="east", coats=2), ring_bell()])", kBoth},
    {"llama4_pythonic", "<|python_start|>[paint(wall='east',coats=2,),ring_bell()]<|python_end|>",
     kBoth},
    {"deepseek_v3",
     "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>paint\n```json\n"
     "{\"wall\": \"east\", \"coats\": 2}\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function"
     "<｜tool▁sep｜>ring_bell\n```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
     kBoth},
    {"deepseek_v31",
     R"(<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>paint<｜tool▁sep｜>{"wall": "east", "coats": 2})"
     "<｜tool▁call▁end｜><｜tool▁call▁begin｜>ring_bell<｜tool▁sep｜><｜tool▁call▁end｜>"
     "<｜tool▁calls▁end｜>",
     kBoth},
    {"deepseek_v32",
     "\n\n<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"paint\">\n"
     "<｜DSML｜parameter name=\"wall\" string=\"true\">east</｜DSML｜parameter>\n"
     "<｜DSML｜parameter name=\"coats\" string=\"false\">2</｜DSML｜parameter>\n</｜DSML｜invoke>\n"
     "<｜DSML｜invoke name=\"ring_bell\">\n</｜DSML｜invoke>\n</｜DSML｜function_calls>",
     kBoth},
    {"glm45",
     "<tool_call>paint\n<arg_key>wall</arg_key>\n<arg_value>east</arg_value>\n<arg_key>coats"
     "</arg_key>\n<arg_value>2</arg_value>\n</tool_call>\n<tool_call>ring_bell\n</tool_call>",
     kBoth},
    {"glm47",
     "<tool_call>paint<arg_key>wall</arg_key><arg_value>east</arg_value><arg_key>coats</arg_key>"
     "<arg_value>2</arg_value></tool_call><tool_call>ring_bell</tool_call>",
     kBoth},
    {"kimi_k2",
     "<|tool_calls_section_begin|><|tool_call_begin|>functions.paint:0<|tool_call_argument_begin|>"
     R"({"wall": "east", "coats": 2}<|tool_call_end|><|tool_call_begin|> functions.ring_bell:1 )"
     "<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_section_end|>",
     kBoth},
    {"minimax_m2",
     "<minimax:tool_call>\n<invoke name=\"paint\">\n<parameter name=\"wall\">east</parameter>\n"
     "<parameter name=\"coats\">2</parameter>\n</invoke>\n<invoke name=\"ring_bell\">\n</invoke>\n"
     "</minimax:tool_call>",
     kBoth},
    {"gemma4",
     R"(<|tool_call>call:paint{wall:<|"|>east<|"|>,coats:2}<tool_call|>)"
     "<|tool_call>call:ring_bell{}<tool_call|>",
     kBoth},
    {"granite",
     R"(<|tool_call|>[{"name": "paint", "arguments": {"wall": "east", "coats": 2}}, )"
     R"({"name": "ring_bell", "arguments": {}}])",
     kBoth},
    {"phi4_mini_json",
     R"(functools[{"name": "paint", "arguments": {"wall": "east", "coats": 2}}, )"
     R"({"name": "ring_bell", "parameters": {}}])",
     kBoth},
    {"granite4",
     R"(<tool_call>{"name": "paint", "arguments": {"wall": "east", "coats": 2}}</tool_call>)"
     R"(<tool_call>{"name": "ring_bell", "arguments": "{}"}</tool_call>)",
     kBoth},
    {"openai",
     R"(<|channel|>commentary to=functions.paint <|constrain|>json<|message|>{"wall": "east", )"
     R"("coats": 2}<|call|><|start|>assistant to=functions.ring_bell<|channel|>commentary json)"
     "<|message|>{}",
     kBoth},
};

const std::vector<Case> kDetails{
    {"hermes", "Sure.\n<tool_call>{\"name\":\"ring_bell\"}</tool_call> Done.",
     "Sure.\n Done. → ring_bell{}"},
    {"hermes", R"(<tool_call>{"name":"ring_bell","arguments":null})", " → ring_bell{}"},
    {"hermes", R"(<tool_call>{"name":"unlisted","arguments":"{\"a\":1}"}</tool_call>)",
     R"( → unlisted{"a":1})"},
    {"hermes", R"(<tool_call>{"name":"paint","arguments":{"wall":"}\"</tool_call>é\u00e9"}})",
     R"( → paint{"wall":"}\"</tool_call>é\u00e9"})"},
    {"hermes", "<tool_call>{\"name\":\"paint\",\"arguments\":{\"wall\":\"a\nb\"}\n</tool_call>",
     R"( → paint{"wall":"a\nb"})"},
    {"hermes", R"(<tool_call>no<tool_call>{"name":"ring_bell"}</tool_call>)",
     "<tool_call>no → ring_bell{}"},
    {"llama3_json", R"(Try {this}: {"name": "ring_bell", "parameters": {}})",
     "Try {this}:  → ring_bell{}"},
    {"qwen3_xml",
     "<function=paint><parameter=wall>\n\n 12\"\n\n</parameter><parameter=dry>\nTrue\n</parameter>"
     "<parameter=size>[1, 'a']</parameter><parameter=shade> 1 </parameter></function>",
     R"( → paint{"wall": "\n 12\"\n", "dry": true, "size": [1, "a"], "shade": "1"})"},
    {"qwen3_xml",
     "<function=paint><parameter=note>null</parameter><parameter=coats>two</parameter>"
     "<parameter=extra>{\"a\":1}</parameter><parameter=other>7</parameter></function>",
     R"( → paint{"note": null, "coats": "two", "extra": {"a":1}, "other": "7"})"},
    {"qwen3_xml", "<function=paint><parameter=note>12</parameter></function>",
     R"( → paint{"note": "12"})"},
    {"deepseek_v4",
     R"(<｜DSML｜tool_calls><｜DSML｜invoke name="paint"><｜DSML｜parameter name="coats" )"
     R"(string="true">2</｜DSML｜parameter></｜DSML｜invoke></｜DSML｜tool_calls>)",
     R"( → paint{"coats": "2"})"},
    {"pythonic", R"([paint(wall='it\'s "\x41\d\101"', size=(-.5, 1_000, None), extra={1: False})])",
     R"( → paint{"wall": "it's \"A\\dA\"", "size": [-0.5, 1000, null], "extra": {"1": false}})"},
    {"pythonic", "[paint(wall='''a\n'b''', note='')]", R"( → paint{"wall": "a\n'b", "note": ""})"},
    {"gemma4", R"(<|tool_call>call:paint{extra:{a:[<|"|>"x\<|"|>,true]}}<tool_call|>)",
     R"( → paint{"extra": {"a": ["\"x\\", true]}})"},
    {"granite", R"([{"name": "ring_bell", "arguments": {}}])", " → ring_bell{}"},
};

// Each stays as it is.
const std::vector<Case> kNoCalls{
    {"hermes", "  a < b <tool_cal"},
    {"hermes", " \n"},
    {"hermes", "<tool_call>\nnonsense\n</tool_call>"},
    {"hermes", R"(<tool_call>{"arguments": {"a": 1}}</tool_call>)"},
    {"hermes", R"(<tool_call>{"name": 7}</tool_call>)"},
    {"hermes", R"(<tool_call>{"name": "paint", "arguments": [1]}</tool_call>)"},
    {"hermes", R"(<tool_call>{"name": "paint", "arguments": {"wall": east}}</tool_call>)"},
    {"hermes", R"(<tool_call>{"name": "paint", "arguments": {"coats": 1 2}}</tool_call>)"},
    {"hermes", R"(<tool_call>{"name": "paint", "arguments": {"coats": 1,}}</tool_call>)"},
    {"hermes", R"(<tool_call>{"name": "paint", "arguments": {"wall": "\u12"}}</tool_call>)"},
    {"hermes", R"(<tool_call>{"name": "paint", "arguments": {"wall": "ea)"},
    {"llama3_json", R"({"name": "Ada", "age": 36} and int main() { return 0; })"},
    {"pythonic", "[a link](there) and [paint(coats=1)]"},
    {"pythonic", "[paint(1)]"},
    {"pythonic", "[1, 2]"},
    {"granite", "[1, 2]"},
    {"phi4_mini_json", "import functools; functools[0]"},
    {"mistral", "[TOOL_CALLS] I cannot."},
    {"qwen3_coder", "<tool_call>\n<function=paint>\n<parameter=wall>\neast"},
};

constexpr Place kOpen = Place::thought_start;

const std::vector<Case> kReasoning{
    {"none", "<think>a</think>b", "«a»b", "deepseek_r1", kOpen},
    {"none", "\na\n</think>\n\nb</think>", "«\na\n»\n\nb</think>", "deepseek_r1", kOpen},
    {"none", "never closed </thi", "«never closed </thi»", "deepseek_r1", kOpen},
    {"none", "\n<think>a</think>b", "«a»b", "glm45"},
    {"none", " b <think>c</think>", " b <think>c</think>", "deepseek_v3"},
    {"none", "<think>a</think>b", "<think>a</think>b", "qwen3", Place::opening},
    {"hermes", "a</think>\n\n<tool_call>{\"name\":\"ring_bell\"}", "«a» → ring_bell{}", "qwen3",
     kOpen},
    {"hermes", R"(a<tool_call>{"name":"ring_bell"})", "«a» → ring_bell{}", "qwen3", kOpen},
    {"hermes", "a<tool_call>{}</think>b", "«a<tool_call>{}»b", "deepseek_r1", kOpen},
    {"none", "a<tool_call>b", "«a»<tool_call>b", "nemotron_v3", kOpen},
    {"none", "a<|tool_calls_section_begin|>", "«a»<|tool_calls_section_begin|>", "kimi_k2", kOpen},
    {"pythonic", "a</think>\n[ring_bell()]", "«a» → ring_bell{}", "minimax_m2", kOpen},
    {"mistral", "[THINK]a[/THINK][TOOL_CALLS]ring_bell[ARGS]{}", "«a» → ring_bell{}", "mistral"},
    {"gemma4", "<|channel>thought\na<channel|>b", "«a»b", "gemma4"},
    {"none", "Here is my thought process: a Here's my response: b", "« a » b", "granite"},
    {"none", "Here is my cat.", "Here is my cat.", "granite"},
    {"none",
     "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b"
     "<|return|>",
     "«a»b", "openai_gptoss"},
    {"openai",
     "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>commentary<|message|>b"
     "<|end|><|start|>assistant<|channel|>analysis to=functions.ring_bell<|message|>{}<|call|>",
     "«a»b → ring_bell{}", "openai_gptoss"},
};

Case harmony(std::string_view output, std::string_view expected,
             std::string_view tools = "openai") {
  return {tools, output, expected, "openai_gptoss"};
}

// Slips that the model is known to make, and messages that can go nowhere.
const std::vector<Case> kHarmony{
    harmony("<|channel|>commentary to=paint<|constrain|>json<|message|>{}", " → paint{}"),
    harmony("<|channel|>commentary to=functions.paint<|channel|>commentary<|message|><|call|>",
            " → paint{}"),
    harmony("<|channel|>analysis<|message|>a<|start|>assistant<|channel|>final<|message|>b",
            "«a»b"),
    harmony("<|channel|>commentary to=functions.ring_bell <|constrain|>json<|call|>", ""),
    harmony("<|channel|>commentary to=python<|message|>1+1<|call|>", "«1+1»"),
    harmony("<|channel|>commentary to=browser_open<|message|>{}<|call|>", " → browser_open{}"),
    harmony("<|channel|>final Hello.<|return|>", "Hello."),
    harmony("<|channel|>analysis Hm.", "«Hm.»"),
    harmony("<|channel|>analysis<|message|>a<|end|>\n", "«a»"),
    harmony("<|channel|>analysis<|message|>a<|end|><|channel|>final<|message|>b", "«a»b"),
    harmony(R"(<|channel|>commentary to=functions.paint json<|message|>{"wall": east}<|call|>)",
            R"({"wall": east})"),
    harmony(R"(<|channel|>commentary to=functions.paint<|message|>{"coats": 1<|call|>)",
            R"({"coats": 1)"),
    harmony("<|channel|>commentary to=functions.paint code<|message|>paint()", "paint()"),
    harmony("<|channel|>commentary to=functions.paint()<|message|>{}", "{}"),
    harmony("<|channel|>analysis to=python code<|message|>1+1<|call|>", "«1+1»"),
    harmony(" to=browser.open<|channel|>commentary <|constrain|>json<|message|>{}", "«{}»"),
    harmony(" to=functions.paint<|channel|>commentary json<|message|>{}<|call|>", "«{}»", "none"),
    harmony("today", "today"),
};

std::vector<Case> all_cases() {
  std::vector<Case> cases = kNoCalls;
  for (Case& each : cases) each.expected = each.output;
  for (const auto* more : {&kTwoCalls, &kDetails, &kReasoning, &kHarmony}) {
    cases.insert(cases.end(), more->begin(), more->end());
  }
  return cases;
}

size_t one_byte() { return 1; }

TEST(Parser, ReadsEachFormat) {
  for (const Case& each : all_cases()) {
    EXPECT_EQ(describe(parse(each.syntax(), each.output)), each.expected) << each.output;
  }
}

TEST(Parser, GivesTheSameResultForEverySplit) {
  for (const Case& each : all_cases()) {
    const Syntax syntax = each.syntax();
    ASSERT_EQ(broken_promise(syntax, each.output, one_byte), "") << each.output;
    for (size_t first = 1; first < each.output.size(); ++first) {
      const auto in_two = [&, size = first]() mutable { return std::exchange(size, 1000); };
      ASSERT_EQ(broken_promise(syntax, each.output, in_two), "") << each.output << first;
    }
  }
}

TEST(Parser, GivesACallThatIsCutOffAsFarAsItGoes) {
  for (const Case& each : kTwoCalls) {
    const Syntax syntax = each.syntax();
    const Parsed whole = parse(syntax, each.output).parsed;
    for (size_t size = 0; size < each.output.size(); ++size) {
      if (utf8::is_continuation(each.output[size])) continue;
      const Parsed cut = parse(syntax, each.output.substr(0, size), {.cut_off = true}).parsed;
      for (const CallPiece& call : cut.calls) {
        EXPECT_EQ(call.name, whole.calls.at(call.index).name);
        EXPECT_TRUE(whole.calls[call.index].arguments.starts_with(call.arguments)) << each.output;
      }
    }
  }
}

TEST(Parser, StreamsAStringArgumentAsItComes) {
  for (const Case& each : kTwoCalls) {
    const Syntax syntax = each.syntax();
    Parsed parsed;
    Parser(syntax, true).push(each.output.substr(0, each.output.find("east") + 3), parsed);
    EXPECT_EQ(describe({parsed}), R"( → paint{"wall": "eas)") << each.output;
  }
}

TEST(Parser, LeavesAStreamedCallThatGoesWrongUnfinished) {
  const Case broken{"hermes", R"(<tool_call>{"name":"paint","arguments":{"a":1,!}}</tool_call>)"};
  const Result result = parse(broken.syntax(), broken.output, {.streams = true});
  EXPECT_EQ(describe(result), std::string(broken.output) + R"( → paint{"a":1)");
  EXPECT_EQ(result.finished_calls, 0);
}

TEST(Parser, KeepsItsPromisesOnDamagedOutput) {
  test::Random random(1);
  for (const Case& each : all_cases()) {
    const Syntax syntax = each.syntax();
    Words words = words_of(syntax.options());
    words.insert(words.end(), {"", "{", "}", "[", "\"", "'", "\\", ",", ":", " ", "1"});
    for (int round = 0; round < 150; ++round) {
      std::string output(each.output);
      for (int edits = random.between(1, 4); edits > 0; --edits) {
        output.replace(random.between(0, static_cast<int>(output.size())), random.pick({0, 1, 9}),
                       words[random.between(0, static_cast<int>(words.size()) - 1)]);
      }
      output = utf8::repair(output);
      ASSERT_EQ(broken_promise(syntax, output, [&] { return random.between(1, 7); }), "") << output;
      const Parsed parsed = parse(syntax, output).parsed;
      const bool frames = each.reasoning_format != "none" || each.tool_format == "openai";
      ASSERT_TRUE(frames || !parsed.calls.empty() || parsed.text == output) << output;
    }
  }
}

// Each would take minutes if any part of it were read again for each byte.
TEST(Parser, TakesLinearTime) {
  constexpr size_t kSize = 300'000;
  const std::string call = R"(<tool_call>{"name":"paint","arguments":{"a":)";
  const Syntax syntax = Case{"hermes"}.syntax();
  for (const auto& [start, filler] :
       std::vector<std::pair<std::string, std::string>>{{"", "<tool_call>"},
                                                        {"<tool_call>", " "},
                                                        {call, " "},
                                                        {call, "["},
                                                        {call, "1"},
                                                        {call + '"', "\\n"},
                                                        {call + '[', "1,"}}) {
    std::string output = start;
    while (output.size() < kSize) output += filler;
    EXPECT_EQ(parse(syntax, output, {.streams = true}, one_byte).parsed.text.size(), output.size());
  }
}

TEST(Formats, ReadWhatAGrammarMakesThemWrite) {
  for (const ToolFormat& format : tool_formats()) {
    const Spelling& spelling = format.spelling;
    const bool braces = spelling.style == "json" || spelling.style == "gemma";
    const std::string call =
        fmt::format("ring_bell{}{}{}", format.ids == IdStyle::numbered ? ":0" : "", spelling.middle,
                    braces ? "{}" : "");
    const bool repeats = !spelling.next.empty();
    const std::string output =
        fmt::format("{}{}{}{}{}{}{}", spelling.lead, spelling.trigger, spelling.first, call,
                    spelling.next, repeats ? call : "", spelling.last);
    EXPECT_EQ(describe(parse(Syntax({.calls = &format, .tools = sample_tools()}), output)),
              repeats ? " → ring_bell{} → ring_bell{}" : " → ring_bell{}")
        << output;
  }
}

TEST(Formats, FollowTheTemplateUnlessOneIsNamed) {
  const auto tools = [](std::string_view name, std::string_view source) {
    const ToolFormat* format = find_tool_format(name, source);
    return format != nullptr ? format->names.front() : "none";
  };
  EXPECT_EQ(tools("", "<|im_start|>"), "none");
  EXPECT_EQ(tools("", "<tool_call>"), "hermes");
  EXPECT_EQ(tools("", "<tool_call><function=f><parameter=p>"), "qwen3_coder");
  EXPECT_EQ(tools("", "<tool_call>f<arg_key>k</arg_key><arg_value>"), "glm47");
  EXPECT_EQ(tools("none", "<tool_call>"), "none");
  EXPECT_EQ(tools("llama4_json", "<tool_call>"), "llama3_json");
  EXPECT_EQ(find_tool_format("mistral", "[TOOL_CALLS][ARGS]")->spelling.middle, "[ARGS]");
  EXPECT_EQ(find_tool_format("mistral", "")->spelling.last, "}]");
  EXPECT_EQ(find_reasoning_format("", "</think><tool_call>")->names.front(), "qwen3");
  EXPECT_THAT([] { find_reasoning_format("owl", ""); },
              testing::ThrowsMessage<Error>(testing::ContainsRegex("'owl' .* deepseek_r1, ")));
}

}  // namespace
}  // namespace quire::text::parsers
