#include "cli/bench/serve/saved_run.h"

#include <array>
#include <cmath>
#include <ctime>

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "cli/bench/results_file.h"
#include "hub/settings.h"

namespace quire::cli::bench {
namespace {

std::string local_date() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(),
          std::strftime(text.data(), text.size(), "%Y%m%d-%H%M%S", ::localtime_r(&now, &parts))};
}

std::string default_name(const Settings& settings, const std::string& date) {
  const auto& [server, dataset, traffic, body, report] = settings;
  const std::string model = server.model.substr(0, server.model.find_last_not_of('/') + 1);
  const bool whole_rate = std::isfinite(traffic.rate) && traffic.rate == std::floor(traffic.rate);
  return fmt::format(
      "{}-{}{}qps{}-{}-{}.json", report.label.value_or(server.backend), traffic.rate,
      whole_rate ? ".0" : "",
      traffic.max_concurrency ? fmt::format("-concurrency{}", *traffic.max_concurrency) : "",
      model.substr(model.rfind('/') + 1), date);
}

}  // namespace

SavedRun::SavedRun(const Settings& settings) : settings_(settings), date_(local_date()) {
  const ReportSettings& report = settings.report;
  if (!report.save && !report.append) {
    if (report.detailed || !report.folder.empty() || !report.file.empty())
      log::warning("Nothing will be saved without --save-result");
    return;
  }
  const std::filesystem::path folder = hub::expand_home(report.folder);
  std::error_code fault;
  if (!folder.empty()) std::filesystem::create_directories(folder, fault);
  if (fault) throw Error("cannot make the folder {}: {}", folder.string(), fault.message());
  path_ =
      folder / hub::expand_home(report.file.empty() ? default_name(settings, date_) : report.file);
  if (!can_hold_results(path_))
    throw UsageError("the results need a file in a folder that exists, not {}", path_.string());
}

Json SavedRun::heading(bool has_tokenizer) const {
  const auto& [server, dataset, traffic, body, report] = settings_;
  const std::string& tokenizer = server.tokenizer.empty() ? server.model : server.tokenizer;
  Json members{{"date", date_},
               {"endpoint_type", server.backend},
               {"backend", server.backend},
               {"label", report.label ? Json(*report.label) : Json()},
               {"model_id", server.model},
               {"tokenizer_id", has_tokenizer ? Json(tokenizer) : Json()},
               {"num_prompts", dataset.selection.count}};
  for (const auto& [name, value] : report.metadata) members[name] = value;
  return members;
}

void SavedRun::save(const Json& results) const {
  if (path_.empty()) return;
  save_results(path_, results, settings_.report.append);
  log::info("Saved the results in {}", path_.string());
}

}  // namespace quire::cli::bench
