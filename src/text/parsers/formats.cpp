// Every format that Quire knows.

#include <utility>

#include "text/parsers/format.h"

namespace quire::text::parsers {
namespace {

using enum Place;

constexpr bool kPeek = true;

constexpr Spelling kJsonList{.first = R"([{"name": ")",
                             .middle = R"(", "arguments": )",
                             .next = R"(}, {"name": ")",
                             .last = "}]"};

Rules operator+(Rules left, const Rules& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

// What follows the bracket that opens a JSON list of calls.
Rules list_items() {
  return {{call, "{", object}, {after_call, ",", call}, {after_call, "]", after_call}};
}

// Harmony writes everything as messages. A header names the channel and any recipient, in either
// order, and the prompt ends inside the first one.
Rules harmony_messages() {
  Rules rules{{start, "to=", header, kPeek},
              {opening, "<|start|>", header, kPeek},
              {opening, "<|channel|>", header, kPeek},
              {header, "<|start|>assistant", header},
              {header, "<|channel|>commentary", header},
              {header, "<|channel|>final", header},
              {header, "to=assistant", header},
              {header, "<|message|>", text}};
  for (const Place place : {header, thought_header, trailer}) {
    for (const char* marker : {"<|start|>", "<|channel|>", "<|constrain|>"}) {
      rules.push_back({place, marker, place});
    }
  }
  for (const Place place : {header, thought_header, trailer, thought, text}) {
    for (const char* end : {"<|end|>", "<|call|>", "<|return|>"}) {
      rules.push_back({place, end, header});
    }
  }
  // The model has left out the end of a message.
  for (const Place place : {thought, text}) rules.push_back({place, "<|start|>", header, kPeek});
  return rules;
}

// The model sometimes leaves out "functions.", or calls from the analysis channel.
ToolFormat harmony() {
  return {.names = {"openai"},
          .signs = {"<|channel|>", "<|message|>"},
          .rules = harmony_messages() + Rules{{header, "to=functions.", name},
                                              {header, "to=", name},
                                              {thought_header, "to=functions.", name},
                                              {thought_header, "to=", name},
                                              {name, " ", trailer},
                                              {name, "<|channel|>", trailer},
                                              {name, "<|constrain|>", trailer},
                                              {name, "<|message|>", before_arguments},
                                              {trailer, "<|message|>", before_arguments}},
          .closers = {"<|call|>", "<|end|>"},
          .stops = {"<|call|>", "<|return|>"},
          .spelling = {.lead = "<|channel|>commentary ",
                       .trigger = "to=functions.",
                       .middle = " <|constrain|>json<|message|>"}};
}

// What is sent to a tool that cannot be called is not meant for the user, so it is reasoning.
ReasoningFormat harmony_analysis() {
  Rules rules{{header, "<|channel|>analysis", thought_header},
              {header, "to=", thought_header},
              {thought_header, "to=assistant", thought_header},
              {thought_header, "<|message|>", thought}};
  // Each ends at a delimiter, as a declared tool may be called browser_navigate.
  static const std::vector<std::string> built_ins = [] {
    std::vector<std::string> markers;
    for (const std::string tool : {"to=python", "to=browser", "to=container"}) {
      for (const char* end : {".", " ", "<|channel|>", "<|constrain|>", "<|message|>"})
        markers.push_back(tool + end);
    }
    return markers;
  }();
  for (const std::string& marker : built_ins) {
    for (const Place place : {header, thought_header}) {
      rules.push_back({place, marker, marker.ends_with("<|message|>") ? thought : thought_header});
    }
  }
  return {.names = {"openai_gptoss"},
          .signs = {"<|channel|>", "<|message|>"},
          .start = "<|channel|>analysis<|message|>",
          .end = "<|end|><|start|>assistant",
          .answer_start = "<|channel|>final<|message|>",
          .rules = harmony_messages() + rules};
}

ToolFormat hermes() {
  return {.names = {"hermes", "granite4"},
          .signs = {"<tool_call>"},
          .rules = {{text, "<tool_call>", call}, {call, "{", object}},
          .closers = {"</tool_call>"},
          .spelling = {.trigger = "<tool_call>",
                       .first = "\n{\"name\": \"",
                       .middle = R"(", "arguments": )",
                       .next = "}\n</tool_call>\n<tool_call>\n{\"name\": \"",
                       .last = "}\n</tool_call>"}};
}

ToolFormat llama_json() {
  return {.names = {"llama3_json", "llama4_json"},
          .signs = {R"("parameters": )", "ipython"},
          .rules = {{text, "<|python_tag|>", call},
                    {text, "<|python_start|>", call},
                    {text, "{", object},
                    {call, "{", object}},
          .closers = {";", ",", "<|python_end|>"},
          .spelling = {.trigger = R"({"name":)",
                       .first = R"( ")",
                       .middle = R"(", "parameters": )",
                       .next = R"(}; {"name": ")",
                       .last = "}"},
          .unmarked = true};
}

// No grammar has Python's notation, so calls that one enforces are a JSON list.
ToolFormat pythonic() {
  return {.names = {"pythonic", "llama4_pythonic"},
          .signs = {"[func_name1("},
          .rules = list_items() + Rules{{opening, "<|python_start|>", section},
                                        {opening, "[", call},
                                        {section, "[", call},
                                        {call, "", name},
                                        {name, "(", arguments, kPeek}},
          .closers = {"<|python_end|>"},
          .spelling = kJsonList,
          .notation = Notation::python,
          .unmarked = true};
}

ToolFormat granite() {
  Spelling spelling = kJsonList;
  spelling.trigger = "<|tool_call|>";
  return {.names = {"granite"},
          .signs = {"<|tool_call|>"},
          .rules = list_items() + Rules{{text, "<|tool_call|>", section},
                                        {text, "<tool_call>", section},
                                        {opening, "[", call},
                                        {section, "[", call}},
          .spelling = spelling,
          .unmarked = true};
}

ToolFormat phi4_mini() {
  Spelling spelling = kJsonList;
  spelling.trigger = "functools[";
  spelling.first.remove_prefix(1);
  return {.names = {"phi4_mini_json"},
          .signs = {"functools["},
          .rules = list_items() + Rules{{text, "functools[", call}},
          .spelling = spelling};
}

// Either version is read, whichever the model is made to write.
ToolFormat mistral(Words signs, Spelling spelling) {
  spelling.trigger = "[TOOL_CALLS]";
  return {.names = {"mistral"},
          .signs = std::move(signs),
          .rules = list_items() + Rules{{text, "[TOOL_CALLS]", section},
                                        {section, "[", call},
                                        {section, "", name},
                                        {name, "{", arguments, kPeek},
                                        {name, "[ARGS]", before_arguments},
                                        {name, "[CALL_ID]", trailer},
                                        {trailer, "[ARGS]", before_arguments}},
          .spelling = spelling,
          .ids = IdStyle::mistral};
}

ToolFormat qwen3_coder() {
  return {.names = {"qwen3_coder", "qwen3_xml"},
          .signs = {"<tool_call>", "<function=", "<parameter="},
          .rules = {{text, "<tool_call>", section},
                    {text, "<function=", name},
                    {section, "<function=", name},
                    {name, ">", parameters},
                    {parameters, "<parameter=", key},
                    {parameters, "</function>", after_call},
                    {key, ">", value},
                    {key, ">\n", value},
                    {value, "</parameter>", parameters},
                    {value, "\n</parameter>", parameters}},
          .closers = {"</tool_call>"},
          .spelling = {.trigger = "<tool_call>",
                       .first = "\n<function=",
                       .middle = ">\n",
                       .next = "\n</function>\n</tool_call>\n<tool_call>\n<function=",
                       .last = "\n</function>\n</tool_call>",
                       .style = "qwen_xml"}};
}

ToolFormat glm(std::string_view version, std::string_view sign, std::string_view middle) {
  return {.names = {version},
          .signs = {sign},
          .rules = {{text, "<tool_call>", name},
                    {name, "<arg_key>", key},
                    {name, "</tool_call>", after_call},
                    {parameters, "<arg_key>", key},
                    {parameters, "</tool_call>", after_call},
                    {key, "</arg_key>", key_end},
                    {key_end, "<arg_value>", value},
                    {value, "</arg_value>", parameters}},
          .spelling = {.trigger = "<tool_call>",
                       .middle = middle,
                       .next = "</tool_call><tool_call>",
                       .last = "</tool_call>",
                       .style = "glm_xml"}};
}

ToolFormat minimax_m2() {
  return {.names = {"minimax_m2"},
          .signs = {"<minimax:tool_call>"},
          .rules = {{text, "<minimax:tool_call>", section},
                    {section, R"(<invoke name=")", name},
                    {name, R"(">)", parameters},
                    {parameters, R"(<parameter name=")", key},
                    {parameters, "</invoke>", after_call},
                    {key, R"(">)", value},
                    {value, "</parameter>", parameters}},
          .closers = {"</minimax:tool_call>"},
          .spelling = {.trigger = "<minimax:tool_call>",
                       .first = "\n<invoke name=\"",
                       .middle = "\">\n",
                       .next = "</invoke>\n<invoke name=\"",
                       .last = "</invoke>\n</minimax:tool_call>",
                       .style = "minimax_xml"}};
}

ToolFormat deepseek_v3() {
  return {
      .names = {"deepseek_v3"},
      .signs = {"<｜tool▁calls▁begin｜>", "```json"},
      .rules = {{text, "<｜tool▁calls▁begin｜>", section},
                {section, "<｜tool▁call▁begin｜>function<｜tool▁sep｜>", name},
                {name, "```json", before_arguments}},
      .closers = {"```", "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"},
      .spelling = {.trigger = "<｜tool▁calls▁begin｜>",
                   .first = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
                   .middle = "\n```json\n",
                   .next = "\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
                   .last = "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"}};
}

ToolFormat deepseek_v31() {
  return {.names = {"deepseek_v31"},
          .signs = {"<｜tool▁calls▁begin｜>"},
          .rules = {{text, "<｜tool▁calls▁begin｜>", section},
                    {section, "<｜tool▁call▁begin｜>", name},
                    {name, "<｜tool▁sep｜>", before_arguments}},
          .closers = {"<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"},
          .spelling = {.trigger = "<｜tool▁calls▁begin｜>",
                       .first = "<｜tool▁call▁begin｜>",
                       .middle = "<｜tool▁sep｜>",
                       .next = "<｜tool▁call▁end｜><｜tool▁call▁begin｜>",
                       .last = "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"}};
}

// `last` closes a call and, on its second line, the section that `open` began.
ToolFormat deepseek_markup(std::string_view version, Words signs, std::string_view open,
                           std::string_view last) {
  return {.names = {version},
          .signs = std::move(signs),
          .rules = {{text, open, section},
                    {section, R"(<｜DSML｜invoke name=")", name},
                    {name, R"(">)", parameters},
                    {parameters, R"(<｜DSML｜parameter name=")", key},
                    {parameters, "</｜DSML｜invoke>", after_call},
                    {key, R"(" string="true">)", string_value},
                    {key, R"(" string="false">)", json_value},
                    {value, "</｜DSML｜parameter>", parameters}},
          .closers = {last.substr(last.find('\n') + 1)},
          .spelling = {.trigger = open,
                       .first = "\n<｜DSML｜invoke name=\"",
                       .middle = "\">\n",
                       .next = "</｜DSML｜invoke>\n<｜DSML｜invoke name=\"",
                       .last = last,
                       .style = "deepseek_xml"}};
}

ToolFormat kimi_k2() {
  return {.names = {"kimi_k2"},
          .signs = {"<|tool_calls_section_begin|>"},
          .rules = {{text, "<|tool_calls_section_begin|>", section},
                    {section, "<|tool_call_begin|>", call},
                    {call, "functions.", name},
                    {call, "", name},
                    {name, ":", trailer},
                    {trailer, "<|tool_call_argument_begin|>", before_arguments}},
          .closers = {"<|tool_call_end|>", "<|tool_calls_section_end|>"},
          .spelling = {.trigger = "<|tool_calls_section_begin|>",
                       .first = "<|tool_call_begin|>functions.",
                       .middle = "<|tool_call_argument_begin|>",
                       .next = "<|tool_call_end|><|tool_call_begin|>functions.",
                       .last = "<|tool_call_end|><|tool_calls_section_end|>"},
          .ids = IdStyle::numbered};
}

ToolFormat gemma4() {
  return {.names = {"gemma4"},
          .signs = {"<|tool_call>"},
          .rules = {{text, "<|tool_call>call:", name}, {name, "{", arguments, kPeek}},
          .closers = {"<tool_call|>"},
          .spelling = {.trigger = "<|tool_call>",
                       .first = "call:",
                       .next = "<tool_call|><|tool_call>call:",
                       .last = "<tool_call|>",
                       .style = "gemma"},
          .notation = Notation::gemma};
}

}  // namespace

const std::vector<ToolFormat>& tool_formats() {
  static const std::vector<ToolFormat> formats{
      harmony(),
      gemma4(),
      kimi_k2(),
      minimax_m2(),
      deepseek_markup("deepseek_v32", {"｜DSML｜", "function_calls>"}, "<｜DSML｜function_calls>",
                      "</｜DSML｜invoke>\n</｜DSML｜function_calls>"),
      deepseek_markup("deepseek_v4", {"｜DSML｜", "tool_calls>"}, "<｜DSML｜tool_calls>",
                      "</｜DSML｜invoke>\n</｜DSML｜tool_calls>"),
      deepseek_v3(),
      deepseek_v31(),
      glm("glm45", "</arg_key>\n", "\n"),
      glm("glm47", "</arg_key>", ""),
      qwen3_coder(),
      mistral({"[TOOL_CALLS]", "[ARGS]"}, {.middle = "[ARGS]", .next = "[TOOL_CALLS]"}),
      mistral({"[TOOL_CALLS]"}, kJsonList),
      granite(),
      phi4_mini(),
      hermes(),
      pythonic(),
      llama_json(),
  };
  return formats;
}

const ToolFormat& plain_tool_format() {
  static const ToolFormat format{
      .rules = list_items() + Rules{{opening, "[", call}}, .spelling = kJsonList, .unmarked = true};
  return format;
}

const std::vector<ReasoningFormat>& reasoning_formats() {
  using enum ReasoningFormat::Assumed;
  const auto think = [](Words names, Words signs, ReasoningFormat::Assumed assumed,
                        std::string_view call_start = "") -> ReasoningFormat {
    return {std::move(names), std::move(signs), "<think>", "</think>", assumed, call_start};
  };
  static const std::vector<ReasoningFormat> formats{
      harmony_analysis(),
      {.names = {"gemma4"},
       .signs = {"<|channel>"},
       .start = "<|channel>thought\n",
       .end = "<channel|>",
       .call_start = "<|tool_call>"},
      {.names = {"mistral"}, .signs = {"[THINK]"}, .start = "[THINK]", .end = "[/THINK]"},
      {.names = {"granite"},
       .signs = {"Here is my thought process:"},
       .start = "Here is my thought process:",
       .end = "Here is my response:",
       .rules = {{start, "Here's my thought process:", thought},
                 {thought, "Here's my response:", opening}}},
      think({"kimi_k2"}, {"</think>", "<|tool_calls_section_begin|>"}, unless_disabled,
            "<|tool_calls_section_begin|>"),
      think({"minimax_m2"}, {"</think>", "<minimax:tool_call>"}, unless_disabled),
      think({"glm45", "glm47"}, {"</think>", "<arg_key>"}, unless_disabled, "<tool_call>"),
      think({"qwen3", "nemotron_v3"}, {"</think>", "<tool_call>"}, unless_disabled, "<tool_call>"),
      think({"deepseek_r1"}, {"</think>"}, unless_disabled),
      think({"deepseek_v3", "deepseek_v4"}, {}, if_enabled),
  };
  return formats;
}

}  // namespace quire::text::parsers
