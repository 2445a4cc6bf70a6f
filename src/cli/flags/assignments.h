#pragma once

#include <map>
#include <string>
#include <string_view>

#include "cli/flags/flag.h"

namespace quire::cli {

// A flag as somebody spelled it.
struct Spelling {
  const Flag* flag;
  bool negated = false;  // --no-x
  std::string path;      // The "a.b" of --x.a.b
};

// Finds a flag by its alias, its name, or the start of only one name, with "_" for "-" up to the
// first dot. Throws a UsageError that suggests the flag that was meant.
Spelling find_flag(const FlagTable& table, std::string_view spelled);

// The values that one source, such as the command line, gives to flags.
class Assignments {
 public:
  // `origin` begins the messages about these values: "file.yaml: ".
  explicit Assignments(std::string origin = "") : origin_(std::move(origin)) {}

  // Replaces the flag's earlier value, or, for a dotted flag, adds to it.
  void assign(const Spelling& spelling, Words words);

  const Words* find(const Flag& flag) const;
  const std::string& origin() const { return origin_; }

 private:
  std::string origin_;
  std::map<const Flag*, Words> values_;
};

}  // namespace quire::cli
