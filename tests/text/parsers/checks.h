#pragma once

// What must hold of the parser, whatever it reads.

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/utf8.h"
#include "text/parsers/parser.h"

namespace quire::text::parsers {

inline ToolTypes sample_tools() {
  static const ToolTypes tools{{"ring_bell", {}}, {"paint", parameter_types(parse_json(R"({
      "$defs": {"Size": {"type": "array"}},
      "properties": {
        "wall": {"type": "string"}, "coats": {"type": "integer"}, "dry": {"type": "boolean"},
        "size": {"$ref": "#/$defs/Size"}, "shade": {"enum": ["1", "2"]}, "extra": {},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}}})"))}};
  return tools;
}

// The markers of these formats, and other pieces that calls are made of.
inline Words words_of(const Syntax::Options& options) {
  Words words{"paint", "ring_bell", "wall", "coats", R"("name":)", R"("arguments":)", "é", "\n"};
  const auto add = [&](const Rules& rules) {
    for (const Rule& rule : rules) words.push_back(rule.marker);
  };
  if (const ReasoningFormat* format = options.reasoning) {
    add(format->rules);
    words.insert(words.end(), {format->start, format->end});
  }
  if (const ToolFormat* format = options.calls) {
    add(format->rules);
    words.insert(words.end(), format->closers.begin(), format->closers.end());
    words.insert(words.end(), {format->spelling.first, format->spelling.middle, kGemmaQuote});
  }
  return words;
}

struct Reading {
  bool streams = false;
  bool cut_off = false;
};

struct Result {
  Parsed parsed;
  int finished_calls = 0;

  bool operator==(const Result&) const = default;
};

// Joins a stretch to the whole, as a client does.
inline void join(const Parsed& stretch, Parsed& whole) {
  QUIRE_CHECK(utf8::is_valid(stretch.reasoning) && utf8::is_valid(stretch.text));
  whole.reasoning += stretch.reasoning;
  whole.text += stretch.text;
  for (const CallPiece& piece : stretch.calls) {
    QUIRE_CHECK(utf8::is_valid(piece.name) && utf8::is_valid(piece.arguments));
    if (!piece.name.empty()) whole.calls.push_back({piece.index, piece.name});
    QUIRE_CHECK(piece.index + 1 == std::ssize(whole.calls));
    whole.calls.back().arguments += piece.arguments;
  }
}

// Reads valid UTF-8 in chunks of whole characters, each at least `chunk_bytes()` long.
inline Result parse(const Syntax& syntax, std::string_view output, Reading reading,
                    const std::function<size_t()>& chunk_bytes) {
  Parser parser(syntax, reading.streams);
  Result result;
  while (!output.empty()) {
    size_t size = std::min(chunk_bytes(), output.size());
    while (size < output.size() && utf8::is_continuation(output[size])) ++size;
    Parsed stretch;
    parser.push(output.substr(0, size), stretch);
    join(stretch, result.parsed);
    output.remove_prefix(size);
  }
  Parsed stretch;
  parser.finish(reading.cut_off, stretch);
  join(stretch, result.parsed);
  result.finished_calls = parser.finished_calls();
  return result;
}

inline Result parse(const Syntax& syntax, std::string_view output, Reading reading = {}) {
  return parse(syntax, output, reading, [&] { return output.size(); });
}

// The first promise that the parser breaks on this output, or "".
inline std::string_view broken_promise(const Syntax& syntax, std::string_view output,
                                       const std::function<size_t()>& chunk_bytes) {
  for (const bool cut_off : {false, true}) {
    const Result whole = parse(syntax, output, {false, cut_off});
    const Result streamed = parse(syntax, output, {true, cut_off});
    if (parse(syntax, output, {false, cut_off}, chunk_bytes) != whole ||
        parse(syntax, output, {true, cut_off}, chunk_bytes) != streamed) {
      return "any split gives the same result";
    }
    if (streamed.parsed.text != whole.parsed.text ||
        streamed.parsed.reasoning != whole.parsed.reasoning ||
        streamed.finished_calls != whole.finished_calls) {
      return "a stream has the same text and finished calls";
    }
    const auto calls = std::ssize(whole.parsed.calls);
    if (calls < whole.finished_calls || calls > whole.finished_calls + (cut_off ? 1 : 0)) {
      return "only a call that is cut off is unfinished";
    }
    for (int i = 0; i < whole.finished_calls; ++i) {
      if (!Json::parse(whole.parsed.calls[i].arguments, nullptr, false).is_object()) {
        return "arguments are a JSON object";
      }
    }
  }
  return "";
}

}  // namespace quire::text::parsers
