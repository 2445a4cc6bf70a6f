#include <algorithm>
#include <climits>
#include <cmath>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/strings.h"
#include "cli/bench/serve/datasets.h"
#include "hub/settings.h"
#include "server/batch/files.h"
#include "serving/model_text.h"
#include "text/chat_template.h"

namespace quire::cli::bench {
namespace {

// Spreadsheets and pandas write a count as "12" or 12.0.
int read_output_tokens(const Json& entry) {
  const Json given = entry.value("output_tokens", Json());
  const double count = given.is_number() ? given.get<double>()
                       : given.is_string()
                           ? to_number<double>(trim(given.get<std::string>())).value_or(0)
                           : 0;
  if (count < 1 || count > INT_MAX || count != std::floor(count))
    throw Error("\"output_tokens\" must be a whole number above 0, as --custom-output-len is -1");
  return static_cast<int>(count);
}

Job read_job(const server::batch::Line& line, int output_tokens) {
  if (line.too_long) throw Error("it is longer than {} MiB", server::batch::kMaxLineBytes >> 20);
  const Json entry = parse_json(line.text);
  const auto prompt = entry.find("prompt");
  if (prompt == entry.end() || !prompt->is_string())
    throw Error("it must be an object whose \"prompt\" is a string");
  return {.output_tokens = output_tokens > 0 ? output_tokens : read_output_tokens(entry),
          .text = prompt->get<std::string>()};
}

std::vector<Job> read_jobs(const std::string& path, int output_tokens) {
  server::batch::Input input(path);
  std::vector<Job> jobs;
  while (const auto line = input.next()) {
    try {
      jobs.push_back(read_job(*line, output_tokens));
    } catch (const Error& fault) {
      // The parser saw only this line, so its own count would mislead.
      constexpr std::string_view kOwnCount = "line 1, ";
      std::string cause = fault.what();
      if (const size_t at = cause.find(kOwnCount); at != std::string::npos)
        cause.erase(at, kOwnCount.size());
      throw Error("line {} of {}: {}", line->number, path, cause);
    }
  }
  if (jobs.empty()) throw Error("{} has no prompts", path);
  return jobs;
}

void apply_template(std::vector<Job>& jobs, const std::filesystem::path& folder,
                    const std::string& further_variables) {
  const auto chat_template = text::ChatTemplate::load(serving::read_chat_templates(folder));
  if (!chat_template) throw UsageError("the model has no chat template: give --skip-chat-template");
  Json variables = further_variables.empty() ? Json::object() : parse_json(further_variables);
  for (Job& job : jobs) {
    variables["messages"] = Json::array({{{"role", "user"}, {"content", *job.text}}});
    job.text = chat_template->render(variables, {});
  }
}

}  // namespace

std::vector<Job> custom_jobs(const DatasetSettings& dataset, const Vocabulary& vocabulary,
                             Random& random) {
  const std::filesystem::path path = hub::expand_home(dataset.path);
  const Selection& selection = dataset.selection;
  std::vector<Job> jobs =
      read_jobs(path, dataset.output_tokens.value_or(dataset.custom_output_tokens));
  if (selection.shuffle) std::ranges::shuffle(jobs, random);
  if (selection.count > 0 && selection.count < std::ssize(jobs)) jobs.resize(selection.count);
  if (const text::Tokenizer* tokenizer = vocabulary.tokenizer()) {
    if (!dataset.skip_chat_template)
      apply_template(jobs, vocabulary.folder(), dataset.template_variables);
    for (Job& job : jobs) job.prompt = tokenizer->encode(*job.text, true);
  }
  if (selection.repeat && selection.count > std::ssize(jobs)) {
    size_t bytes = 0;
    for (const Job& job : jobs) bytes += job.text->size();
    check_size(selection.count, static_cast<int64_t>(bytes / jobs.size()));
  }
  fill_up(jobs, selection, path);
  return jobs;
}

}  // namespace quire::cli::bench
