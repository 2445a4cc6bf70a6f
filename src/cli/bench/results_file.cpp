#include "cli/bench/results_file.h"

#include <cerrno>
#include <fstream>
#include <system_error>

#include "cli/flags/values.h"
#include "hub/settings.h"

namespace quire::cli::bench {
namespace {

// vLLM leaves its last line open.
bool ends_within_line(const std::filesystem::path& path) {
  if (!std::filesystem::is_regular_file(path)) return false;
  std::ifstream file(path);
  return file.seekg(-1, std::ios::end) && file.get() != '\n';
}

}  // namespace

bool can_hold_results(const std::filesystem::path& path) {
  return !path.empty() && !std::filesystem::is_directory(path) &&
         std::filesystem::is_directory(std::filesystem::absolute(path).parent_path());
}

Value output_file(std::filesystem::path& target) {
  return word("FILE", "", [&target](const std::string& given) {
    target = hub::expand_home(given);
    if (!can_hold_results(target)) throw Error("must be a file in a folder that exists");
  });
}

void save_results(const std::filesystem::path& path, const Json& results, bool append) {
  const char* separator = append && ends_within_line(path) ? "\n" : "";
  std::ofstream file(path, append ? std::ios::app : std::ios::trunc);
  file << separator << dump_json(results) << '\n';
  file.close();
  if (!file)
    throw Error("cannot write {}: {}", path.string(), std::generic_category().message(errno));
}

}  // namespace quire::cli::bench
