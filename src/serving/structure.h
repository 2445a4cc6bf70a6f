#pragma once

#include <optional>
#include <string>
#include <vector>

namespace quire::serving {

// A form that the output must take.
struct Structure {
  enum class Kind { json_schema, json_object, regex, choice, grammar, structural_tag };

  Kind kind;
  std::string source;                // A schema or a structural tag is JSON text.
  std::vector<std::string> choices;  // For Kind::choice.
  std::optional<std::string> whitespace_pattern;
  bool compact = false;         // Allow no free whitespace in JSON.
  bool closed_objects = false;  // Allow no properties that a schema does not name.
  std::string field;            // What an error blames, in the caller's words.
};

struct StructureOptions {
  bool compact = false;         // For every request.
  bool closed_objects = false;  // Likewise.
  bool in_reasoning = false;    // Constrain from the first token, even of a model that reasons.
};

// How a model sets its reasoning apart. A Structure applies only to what follows the reasoning.
struct ReasoningMarkers {
  std::string start;
  std::string end;
  bool open = false;  // Reasoning is under way. Otherwise the output may begin with `start`.
  std::optional<int> budget;  // After this many tokens of reasoning, `end` is forced.
};

}  // namespace quire::serving
