#pragma once

// How model families write reasoning and tool calls. A format is data: the markers that take the
// parser from one place in the output to the next.

#include <string>
#include <string_view>
#include <vector>

namespace quire::text::parsers {

// A gap holds nothing but white space before its marker.
enum class Place {
  start,          // A gap. Reasoning may begin, or else the answer does.
  thought_start,  // A gap. Reasoning has begun, with or without its marker.
  thought,
  opening,  // A gap where the answer begins. The rules of `text` hold too.
  text,

  // A format with headers frames all its output as messages. No marker of theirs is ever text.
  header,          // Ignored text, before a message.
  thought_header,  // The same, once the message is known to be reasoning.

  section,  // A gap before a run of calls.
  call,     // A gap before one call.
  name,
  trailer,  // Ignored text, after a name.
  before_arguments,
  arguments,  // One literal in the format's notation.

  // A call as a JSON object, with members for its name and arguments.
  object,
  member,
  colon,
  member_start,
  member_arguments,
  member_value,  // Of any other member.
  member_end,

  // Arguments as tagged pairs.
  parameters,
  key,
  key_end,
  value,         // Typed by the tool's schema.
  string_value,  // This and the next follow the rules of `value`.
  json_value,

  after_call,  // A gap. The rules of `opening` and `section` hold too.
};

inline constexpr size_t kPlaces = static_cast<size_t>(Place::after_call) + 1;

// The longest marker wins, and then the first, with a tool format's ahead of a reasoning format's.
// An empty one matches where a gap's white space ends.
struct Rule {
  Place from;
  std::string_view marker;
  Place to;
  bool peeks = false;  // Leave the marker to be read in the next place.
};

using Rules = std::vector<Rule>;
using Words = std::vector<std::string_view>;

enum class Notation { json, python, gemma };

inline constexpr std::string_view kGemmaQuote = "<|\"|>";

enum class IdStyle {
  openai,    // chatcmpl-tool-HEX
  mistral,   // Nine letters and digits.
  numbered,  // functions.NAME:INDEX, which the model writes too.
};

// The usual way to write calls, for a grammar to enforce:
//   lead trigger first NAME middle ARGUMENTS (next NAME middle ARGUMENTS)* last
struct Spelling {
  std::string_view lead;
  std::string_view trigger;  // Empty if calls can only be the whole answer.
  std::string_view first;
  std::string_view middle;
  std::string_view next;  // Empty if a turn has one call at most.
  std::string_view last;
  std::string_view style = "json";  // Of the arguments, as structural tags name it.
};

struct ToolFormat {
  Words names;
  Words signs;  // A chat template that has all of these asks for this format.
  Rules rules;
  Words closers;  // Dropped after a call.
  Words stops;    // Tokens that end the turn, whatever the model's files say.
  Spelling spelling;
  Notation notation = Notation::json;
  IdStyle ids = IdStyle::openai;
  bool unmarked = false;  // Ordinary text can look like a call, so it must name a listed tool.
};

struct ReasoningFormat {
  // Whether the output is reasoning before any marker, where the prompt does not show it.
  enum class Assumed { never, if_enabled, unless_disabled };

  Words names;
  Words signs;
  std::string_view start;
  std::string_view end;
  Assumed assumed = Assumed::never;
  std::string_view call_start;    // Ends the reasoning too.
  std::string_view answer_start;  // Follows `end`, unless a call does.
  Rules rules;                    // Any others, or all if there is an `answer_start`.
};

// Each is in the order in which their signs are tried.
const std::vector<ToolFormat>& tool_formats();
const std::vector<ReasoningFormat>& reasoning_formats();

// A JSON list of calls, which a grammar can draw from a model that knows no format.
const ToolFormat& plain_tool_format();

// The format of this name or, for an empty name, the one that the template's text implies. Null
// for "none", or if it implies none. Throws an Error that lists the names, if this is not one.
const ToolFormat* find_tool_format(std::string_view name, std::string_view chat_template);
const ReasoningFormat* find_reasoning_format(std::string_view name, std::string_view chat_template);

}  // namespace quire::text::parsers
