#include "cli/bench/bench_command.h"

#include <cerrno>
#include <fstream>
#include <system_error>

#include "cli/flags/values.h"
#include "hub/settings.h"

namespace quire::cli::bench {
namespace {

// Checked now, so that a slip does not cost a long run.
Value output_file(std::filesystem::path& target) {
  return word("FILE", "", [&target](const std::string& given) {
    target = hub::expand_home(given);
    if (given.empty() || std::filesystem::is_directory(target) ||
        !std::filesystem::is_directory(std::filesystem::absolute(target).parent_path())) {
      throw Error("must be a file in a folder that exists");
    }
  });
}

Value temperature(float& target) {
  return word("T", fmt::format("{}", target), [&target](const std::string& given) {
    const double value = parse_number(given);
    if (value != 0 && (value < 0.01 || value > 100)) throw Error("must be 0, or from 0.01 to 100");
    target = static_cast<float>(value);
  });
}

}  // namespace

FlagTable BenchCommand::flags_with(FlagGroup own) {
  FlagTable table{std::move(own),
                  {"Benchmarks",
                   {
                       {"--n", integer(sampling.sequences, 1), "Sequences for each prompt."},
                       {"--temperature", temperature(sampling.temperature), "0 is greedy."},
                       {"--output-json", output_file(output_), "Also save the results here."},
                       {"--disable-detokenize", ignored(Shape::toggle)},
                       {"--disable-log-stats", ignored(Shape::toggle)},
                       {"--profile", missing(Shape::toggle)},
                       {"--use-beam-search", missing(Shape::toggle)},
                   }}};
  engine_flags_.add_to(table);
  return table;
}

std::filesystem::path BenchCommand::locate_model() {
  engine_flags_.finish();
  return serving::locate_model(options.engine);
}

void BenchCommand::save(const Json& results) const {
  if (output_.empty()) return;
  std::ofstream file(output_);
  file << dump_json(results) << '\n';
  file.close();
  if (!file)
    throw Error("cannot write {}: {}", output_.string(), std::generic_category().message(errno));
}

}  // namespace quire::cli::bench
