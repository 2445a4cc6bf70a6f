#pragma once

#include <vector>

#include "cli/bench/serve/settings.h"
#include "cli/bench/serve/vocabulary.h"

namespace quire::cli::bench {

// Throws a UsageError if the flags contradict each other.
void check_dataset(const DatasetSettings& dataset);

// At least one job. Without a tokenizer, a prompt has tokens or text, and not both.
std::vector<Job> make_jobs(const DatasetSettings& dataset, const Vocabulary& vocabulary,
                           Random& random);

// Of a JSON Lines file with a "prompt" on each line.
std::vector<Job> custom_jobs(const DatasetSettings& dataset, const Vocabulary& vocabulary,
                             Random& random);

}  // namespace quire::cli::bench
