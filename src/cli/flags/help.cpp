#include "cli/flags/help.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "base/strings.h"
#include "cli/flags/words.h"

namespace quire::cli {
namespace {

constexpr size_t kPageWidth = 100;
constexpr size_t kHelpColumn = 36;

// "--tensor-parallel-size, -tp"
std::string names_of(const Flag& flag) {
  if (flag.names.empty()) return flag.variable;
  return fmt::format("{}{}{}", flag.name(), flag.alias().empty() ? "" : ", ", flag.alias());
}

std::string usage_of(const Flag& flag) {
  if (flag.value.placeholder.empty()) return names_of(flag);
  return names_of(flag) + (flag.names.empty() ? "=" : " ") + flag.value.placeholder;
}

std::string meaning_of(const Flag& flag) {
  if (flag.variable == nullptr || flag.names.empty()) return std::string(flag.help);
  return fmt::format("{} Also read from {}.", flag.help, flag.variable);
}

// Flags that do nothing are listed in a sentence rather than described.
std::string list_flags(const std::vector<Flag>& flags, Support support, std::string_view quote) {
  Words items;
  for (const Flag& flag : flags) {
    if (flag.value.support != support) continue;
    items.push_back(fmt::format("{0}{1}{0}", quote, flag.name()));
    if (!flag.alias().empty()) items.back() += fmt::format(" or {0}{1}{0}", quote, flag.alias());
    if (!flag.value.fallback.empty())
      items.back() += fmt::format(" (unless {})", flag.value.fallback);
  }
  if (items.empty()) return "";
  return (support == Support::ignored ? "No effect: " : "Refused: ") + join(items, ", ") + ".";
}

// Continues `line` with `text`, in lines that start at `column`.
std::string wrap(std::string line, const std::string& text, size_t column) {
  std::string lines;
  std::istringstream words(text);
  bool fresh = true;
  for (std::string word; words >> word; fresh = false) {
    if (fresh ? line.size() + 2 > column && !line.empty()
              : line.size() + 1 + word.size() > kPageWidth) {
      lines += std::exchange(line, "") + '\n';
    }
    line.resize(line.size() < column || line.empty() ? column : line.size() + 1, ' ');
    line += word;
  }
  return lines + line + '\n';
}

std::string describe_for_terminal(const std::vector<Flag>& flags) {
  std::string text;
  for (const Flag& flag : flags) {
    if (flag.value.support != Support::built) continue;
    const std::string& fallback = flag.value.fallback;
    text += wrap("  " + usage_of(flag),
                 meaning_of(flag) + (fallback.empty() ? "" : " Default: " + fallback), kHelpColumn);
  }
  for (const Support support : {Support::ignored, Support::missing}) {
    if (const std::string list = list_flags(flags, support, ""); !list.empty())
      text += wrap("", list, 2);
  }
  return text;
}

std::string table_cell(std::string_view text) {
  std::string cell;
  for (const char c : text) cell += c == '|' ? "\\|" : std::string(1, c);
  return cell;
}

}  // namespace

std::string help_text(const FlagTable& table, std::string_view keyword) {
  std::string wanted = lower_case(keyword);
  std::ranges::replace(wanted, '_', '-');
  std::string text;
  for (const FlagGroup& group : table) {
    std::vector<Flag> flags = group.flags;
    std::erase_if(flags, [&](const Flag& flag) {
      return lower_case(fmt::format("{} {}", group.title, flag.names)).find(wanted) ==
             std::string::npos;
    });
    if (!flags.empty()) text += fmt::format("\n{}:\n{}", group.title, describe_for_terminal(flags));
  }
  return text;
}

std::string help_markdown(const FlagGroup& group) {
  std::string rows;
  for (const Flag& flag : group.flags) {
    if (flag.value.support != Support::built) continue;
    const std::string& fallback = flag.value.fallback;
    rows += fmt::format("| `{}` | {} | {} |\n", table_cell(usage_of(flag)),
                        fallback.empty() ? "" : '`' + fallback + '`', table_cell(meaning_of(flag)));
  }
  std::string text = fmt::format("\n### {}\n", group.title);
  if (!rows.empty()) text += "\n| Flag | Default | Meaning |\n|---|---|---|\n" + rows;
  for (const Support support : {Support::ignored, Support::missing}) {
    if (const std::string list = list_flags(group.flags, support, "`"); !list.empty()) {
      text += '\n' + wrap("", list, 0);
    }
  }
  return text;
}

}  // namespace quire::cli
