#include "text/parsers/format.h"

#include <algorithm>
#include <set>

#include "base/error.h"

namespace quire::text::parsers {
namespace {

template <typename Format>
std::string list_names(const std::vector<Format>& formats) {
  std::set<std::string_view> names;
  for (const Format& format : formats) names.insert(format.names.begin(), format.names.end());
  std::string list;
  for (const std::string_view name : names) list.append(name).append(", ");
  return list + "or none";
}

// Versions of a format may share a name. The signs choose among them, and the last is the default.
template <typename Format>
const Format* find(const std::vector<Format>& formats, std::string_view kind, std::string_view name,
                   std::string_view chat_template) {
  if (name == "none") return nullptr;
  const auto shown = [&](std::string_view sign) {
    return chat_template.find(sign) != std::string_view::npos;
  };
  const Format* named = nullptr;
  for (const Format& format : formats) {
    if (!name.empty()) {
      if (std::ranges::count(format.names, name) == 0) continue;
      named = &format;
    }
    if (!format.signs.empty() && std::ranges::all_of(format.signs, shown)) return &format;
  }
  if (named == nullptr && !name.empty()) {
    throw Error("the {} parser '{}' is not supported; use one of {}", kind, name,
                list_names(formats));
  }
  return named;
}

}  // namespace

const ToolFormat* find_tool_format(std::string_view name, std::string_view chat_template) {
  return find(tool_formats(), "tool call", name, chat_template);
}

const ReasoningFormat* find_reasoning_format(std::string_view name,
                                             std::string_view chat_template) {
  return find(reasoning_formats(), "reasoning", name, chat_template);
}

}  // namespace quire::text::parsers
