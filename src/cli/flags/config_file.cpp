#include "cli/flags/config_file.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include <nlohmann/json.hpp>
#include <yaml-cpp/yaml.h>

#include "base/file.h"
#include "base/json.h"
#include "base/strings.h"
#include "cli/flags/words.h"

namespace quire::cli {
namespace {

// Aliases let a small file hold a cycle, or billions of nodes.
constexpr int kMaxDepth = 64;
constexpr int kMaxNodes = 10'000;

// YAML leaves it to the reader to tell what a scalar without quotes is.
Json scalar_to_json(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if (node.Tag() != "?") return text;
  if (const auto size = to_size(text)) return *size;
  if (const auto number = to_number<double>(text); number && std::isfinite(*number)) return *number;
  const std::string lower = lower_case(text);
  if (lower == "true" || lower == "yes" || lower == "on") return true;
  if (lower == "false" || lower == "no" || lower == "off") return false;
  return text;
}

std::string key_text(const YAML::Node& key) {
  if (!key.IsScalar()) throw Error("a key must be a name");
  if (key.Scalar() == "<<") throw Error("merge keys (<<) are not supported");
  return key.Scalar();
}

Json to_json(const YAML::Node& node, int depth, int& nodes) {
  if (depth > kMaxDepth || ++nodes > kMaxNodes) throw Error("the value is too large");
  if (node.IsNull()) return nullptr;
  if (node.IsScalar()) return scalar_to_json(node);
  Json json = node.IsMap() ? Json::object() : Json::array();
  for (const auto& item : node) {
    if (node.IsMap()) {
      json[key_text(item.first)] = to_json(item.second, depth + 1, nodes);
    } else {
      json.push_back(to_json(item, depth + 1, nodes));
    }
  }
  return json;
}

std::string to_word(const YAML::Node& node) {
  int nodes = 0;
  return node.IsScalar() ? node.Scalar() : dump_json(to_json(node, 0, nodes));
}

Words to_words(const Flag& flag, const YAML::Node& node) {
  if (node.IsScalar() || flag.value.shape == Shape::json) return {to_word(node)};
  if (!node.IsSequence() || flag.value.shape != Shape::words) {
    throw Error("{} does not take a {}", flag.name(), node.IsMap() ? "map" : "list");
  }
  Words words;
  for (const YAML::Node& item : node) words.push_back(item.IsNull() ? "" : to_word(item));
  return words;
}

// yaml-cpp reads the first document and says nothing of the rest.
void refuse_second_document(const std::string& text, int first_line) {
  std::istringstream lines(text);
  std::string line;
  bool ended = false;
  for (int number = 0; std::getline(lines, line); ++number) {
    const std::string_view content = trim(std::string_view(line).substr(0, line.find('#')));
    const bool marker = number > first_line &&
                        (line.starts_with("---") || line.starts_with("...")) && content.size() == 3;
    if (ended && !marker && !content.empty()) {
      throw Error("line {}: there is a second YAML document", number + 1);
    }
    ended |= marker;
  }
}

YAML::Node load_map(const std::string& text) {
  const YAML::Node document = YAML::Load(text);
  if (document.IsNull()) return document;
  if (!document.IsMap()) throw Error("it must hold lines such as 'max-model-len: 4096'");
  refuse_second_document(text, document.Mark().line);
  return document;
}

void assign_entry(const FlagTable& table, const YAML::Node& key, const YAML::Node& value,
                  Assignments& assignments) {
  try {
    const std::string name = key_text(key);
    const Spelling spelling = find_flag(table, name.starts_with('-') ? name : "--" + name);
    if (spelling.flag->name() == kConfigFlag) throw Error("a config file cannot name another");
    if (!value.IsNull()) assignments.assign(spelling, to_words(*spelling.flag, value));
  } catch (const Error& fault) {
    throw Error("line {}: {}", key.Mark().line + 1, fault.what());
  }
}

}  // namespace

Assignments read_config_file(const FlagTable& table, const std::filesystem::path& file) {
  std::string text = read_file(file);
  // yaml-cpp does not end a line at a lone carriage return, so a comment would swallow the file.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  Assignments assignments(file.string() + ": ");
  try {
    for (const auto& entry : load_map(text))
      assign_entry(table, entry.first, entry.second, assignments);
  } catch (const YAML::Exception& fault) {
    throw UsageError("{}line {}: not valid YAML: {}", assignments.origin(), fault.mark.line + 1,
                     fault.msg);
  } catch (const Error& fault) {
    throw UsageError("{}{}", assignments.origin(), fault.what());
  }
  return assignments;
}

}  // namespace quire::cli
