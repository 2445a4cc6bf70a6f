#include "cli/flags/assignments.h"

#include <algorithm>

#include "cli/flags/json_words.h"
#include "cli/flags/words.h"

namespace quire::cli {
namespace {

std::map<std::string, Spelling> all_spellings(const FlagTable& table) {
  std::map<std::string, Spelling> spellings;
  const auto add = [&](std::string_view name, const Spelling& spelling) {
    if (!name.empty()) QUIRE_CHECK(spellings.emplace(name, spelling).second);
  };
  for (const FlagGroup& group : table) {
    for (const Flag& flag : group.flags) {
      add(flag.name(), {&flag});
      add(flag.alias(), {&flag});
      if (flag.value.shape == Shape::toggle && !flag.names.empty()) {
        add(fmt::format("--no-{}", flag.name().substr(2)), {&flag, true});
      }
    }
  }
  return spellings;
}

Spelling find_by_name(const FlagTable& table, const std::string& name) {
  const std::map<std::string, Spelling> spellings = all_spellings(table);
  if (spellings.contains(name)) return spellings.at(name);
  Words known;
  Words completions;
  for (const auto& [other, spelling] : spellings) {
    known.push_back(other);
    if (name.size() > 2 && other.starts_with(name)) completions.push_back(other);
  }
  if (completions.size() == 1) return spellings.at(completions.front());
  if (completions.empty()) throw UsageError("unknown flag {:.100}{}", name, suggest(name, known));
  throw UsageError("{} could be any of {}", name, join(completions, ", "));
}

}  // namespace

Spelling find_flag(const FlagTable& table, std::string_view spelled) {
  const size_t dot = spelled.find('.');
  std::string name(spelled.substr(0, dot));
  std::ranges::replace(name, '_', '-');
  Spelling spelling = find_by_name(table, name);
  if (dot == std::string_view::npos) return spelling;
  if (spelling.flag->value.shape != Shape::json || dot + 1 == spelled.size()) {
    throw UsageError("{} has no member '{}'", spelling.flag->name(), spelled.substr(dot + 1));
  }
  spelling.path = spelled.substr(dot + 1);
  return spelling;
}

void Assignments::assign(const Spelling& spelling, Words words) {
  Words& value = values_[spelling.flag];
  try {
    if (spelling.negated) {
      value = {parse_switch(words.front()) ? "false" : "true"};
    } else if (!spelling.path.empty() && spelling.flag->value.support != Support::ignored) {
      value = {set_json_member(value.empty() ? "" : value.front(), spelling.path, words.front())};
    } else {
      value = std::move(words);
    }
  } catch (const Error& fault) {
    throw UsageError("{} {}", spelling.flag->name(), fault.what());
  }
}

const Words* Assignments::find(const Flag& flag) const {
  const auto found = values_.find(&flag);
  return found == values_.end() ? nullptr : &found->second;
}

}  // namespace quire::cli
