#include "cli/bench/serve/datasets.h"

#include <algorithm>

#include "base/log.h"
#include "hub/settings.h"

namespace quire::cli::bench {
namespace {

std::vector<Job> drawn_jobs(const DatasetSettings& dataset, const Vocabulary& vocabulary,
                            Random& random) {
  RandomShape shape = dataset.random;
  shape.output_tokens = dataset.output_tokens.value_or(shape.output_tokens);
  check_size(dataset.selection.count, shape.longest());
  const int own_tokens = std::max(1, shape.input_tokens - vocabulary.added_tokens());
  const std::vector<TokenId> prefix = vocabulary.draw(shape.prefix_tokens, random);
  std::vector<Job> jobs(dataset.selection.count);
  for (Job& job : jobs) {
    const int input = draw_length(own_tokens, shape.spread, random);
    const int output = draw_length(shape.output_tokens, shape.spread, random);
    job = vocabulary.make_job(prefix, input, output, random);
  }
  return jobs;
}

std::vector<Job> prefixed_jobs(const DatasetSettings& dataset, const Vocabulary& vocabulary,
                               Random& random) {
  const PrefixShape& shape = dataset.prefixed;
  const int output = dataset.output_tokens.value_or(shape.output_tokens);
  check_size(dataset.selection.count, int64_t{shape.prefix_tokens} + shape.suffix_tokens + output);
  std::vector<Job> jobs;
  for (int group = 0; group < shape.prefixes; ++group) {
    const std::vector<TokenId> prefix = vocabulary.draw(shape.prefix_tokens, random);
    for (int i = 0; i < dataset.selection.count / shape.prefixes; ++i)
      jobs.push_back(vocabulary.make_job(prefix, shape.suffix_tokens, output, random));
  }
  if (std::ssize(jobs) < dataset.selection.count) {
    log::warning("Sending {} prompts, so that each prefix has as many", jobs.size());
  }
  if (dataset.selection.shuffle) std::ranges::shuffle(jobs, random);
  return jobs;
}

}  // namespace

void check_dataset(const DatasetSettings& dataset) {
  using enum DatasetKind;
  const bool from_file = dataset.kind == sharegpt || dataset.kind == custom;
  if (from_file && dataset.path.empty()) throw UsageError("this dataset needs --dataset-path");
  if (!from_file && !dataset.path.empty())
    throw UsageError("--dataset-path needs --dataset-name sharegpt or custom");
  if (dataset.selection.count < 1 && dataset.kind != custom)
    throw UsageError("--num-prompts must be at least 1");
  if (dataset.custom_output_tokens == 0) throw UsageError("--custom-output-len cannot be 0");
  if (dataset.kind != prefix_repetition) return;
  if (dataset.selection.count < dataset.prefixed.prefixes) {
    throw UsageError("--num-prompts must be at least --prefix-repetition-num-prefixes, which is {}",
                     dataset.prefixed.prefixes);
  }
  if (dataset.prefixed.prefix_tokens == 0 && dataset.prefixed.suffix_tokens == 0)
    throw UsageError("a prompt needs a prefix or a suffix of at least 1 token");
}

std::vector<Job> make_jobs(const DatasetSettings& dataset, const Vocabulary& vocabulary,
                           Random& random) {
  if (dataset.kind == DatasetKind::random) return drawn_jobs(dataset, vocabulary, random);
  if (dataset.kind == DatasetKind::custom) return custom_jobs(dataset, vocabulary, random);
  if (dataset.kind == DatasetKind::prefix_repetition)
    return prefixed_jobs(dataset, vocabulary, random);
  if (vocabulary.tokenizer() == nullptr)
    throw UsageError("--dataset-name sharegpt needs a tokenizer: name one with --tokenizer");
  return sharegpt_jobs(
      dataset.selection, hub::expand_home(dataset.path), *vocabulary.tokenizer(),
      dataset.output_tokens ? dataset.output_tokens : dataset.sharegpt_output_tokens, random);
}

}  // namespace quire::cli::bench
