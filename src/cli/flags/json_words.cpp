#include "cli/flags/json_words.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "cli/flags/words.h"

namespace quire::cli {
namespace {

constexpr size_t kMaxPathDepth = 64;

Words split(std::string_view text, char separator) {
  Words parts(1);
  for (const char c : text) {
    if (c == separator) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

// The length of the string or the bare word that `text` starts with, or else 1.
size_t token_length(std::string_view text) {
  if (text[0] != '"')
    return std::clamp<size_t>(text.find_first_of("\"{}[],: \t\r\n"), 1, text.size());
  size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

Json parse_with_sizes(std::string_view text) {
  std::string strict;
  while (!text.empty()) {
    const std::string_view token = text.substr(0, token_length(text));
    const auto size = token.back() > '9' ? to_size(token) : std::nullopt;
    strict += size ? std::to_string(*size) : token;
    text.remove_prefix(token.size());
  }
  try {
    return parse_json(strict);
  } catch (const Error& fault) {
    throw Error("is not valid JSON: {}", fault.what());
  }
}

Json parse_object(std::string_view word) {
  Json object = parse_with_sizes(word);
  if (!object.is_object()) throw Error("must be a JSON object");
  return object;
}

Json parse_or_quote(std::string_view word) {
  try {
    return parse_with_sizes(word);
  } catch (const Error&) {
    return word;
  }
}

}  // namespace

std::string parse_json_object(std::string_view word) { return dump_json(parse_object(word)); }

Words parse_string_list(const Words& words) {
  if (words.size() != 1 || !words[0].starts_with('[')) return words;
  const Json list = parse_with_sizes(words[0]);
  if (!std::all_of(list.begin(), list.end(), [](const Json& item) { return item.is_string(); })) {
    throw Error("must be a list of strings");
  }
  return list.get<Words>();
}

std::string set_json_member(std::string_view object, std::string_view path, std::string_view word) {
  const bool appends = path.ends_with('+');
  const Words keys = split(path.substr(0, path.size() - (appends ? 1 : 0)), '.');
  if (keys.size() > kMaxPathDepth) throw Error("is nested too deeply");

  Json root = object.empty() ? Json::object() : parse_object(object);
  Json* member = &root;
  for (const std::string& key : keys) {
    if (key.empty()) throw Error("has an empty key");
    if (!member->is_object()) *member = Json::object();
    member = &(*member)[key];
  }
  if (appends) {
    if (!member->is_array()) *member = Json::array();
    for (const std::string& item : split(word, ',')) member->push_back(parse_or_quote(item));
  } else {
    *member = parse_or_quote(word);
  }
  return dump_json(root);
}

}  // namespace quire::cli
