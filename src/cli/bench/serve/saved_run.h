#pragma once

#include <filesystem>
#include <string>

#include "base/json.h"
#include "cli/bench/serve/settings.h"

namespace quire::cli::bench {

// The file of --save-result, and the members that say which run it holds.
class SavedRun {
 public:
  // Makes the folder now, and throws an Error if the file has no place.
  explicit SavedRun(const Settings& settings);

  Json heading(bool has_tokenizer) const;

  // Does nothing unless a flag asks for it.
  void save(const Json& results) const;

 private:
  const Settings& settings_;
  std::string date_;
  std::filesystem::path path_;
};

}  // namespace quire::cli::bench
