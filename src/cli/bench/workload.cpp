#include "cli/bench/workload.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"

namespace quire::cli::bench {
namespace {

constexpr int64_t kMaxWorkloadTokens = int64_t{1} << 30;
constexpr int64_t kSequenceOverhead = 128;  // What a sequence costs beside its tokens, in tokens.

constexpr size_t kShortestTurn = 4;
constexpr size_t kLongestPrompt = 1024;
constexpr size_t kLongestExchange = 2048;

int64_t widened(int length, double spread) {
  return static_cast<int64_t>(std::ceil(length * (1 + spread)));
}

void append_random(std::vector<TokenId>& tokens, int count, int vocab_size, Random& random) {
  std::uniform_int_distribution draw(0, vocab_size - 1);
  for (int i = 0; i < count; ++i) tokens.push_back(TokenId{draw(random)});
}

struct Exchange {
  std::string_view prompt;
  std::string_view reply;
};

std::vector<Exchange> find_exchanges(const Json& document) {
  std::vector<Exchange> exchanges;
  for (const Json& entry : document) {
    const auto turns = entry.find("conversations");
    if (turns == entry.end() || !turns->is_array() || turns->size() < 2) continue;
    const auto prompt = (*turns)[0].find("value");
    const auto reply = (*turns)[1].find("value");
    if (prompt != (*turns)[0].end() && prompt->is_string() && reply != (*turns)[1].end() &&
        reply->is_string()) {
      exchanges.push_back(
          {prompt->get_ref<const std::string&>(), reply->get_ref<const std::string&>()});
    }
  }
  return exchanges;
}

std::optional<Job> to_job(const Exchange& exchange, const text::Tokenizer& tokenizer,
                          std::optional<int> output_tokens) {
  std::vector<TokenId> prompt = tokenizer.encode(exchange.prompt, true);
  const size_t output =
      output_tokens ? *output_tokens : tokenizer.encode(exchange.reply, true).size();
  if (prompt.size() < kShortestTurn || (!output_tokens && output < kShortestTurn) ||
      prompt.size() > kLongestPrompt || prompt.size() + output > kLongestExchange) {
    return std::nullopt;
  }
  return Job{std::move(prompt), static_cast<int>(output), std::string(exchange.prompt)};
}

}  // namespace

void check_size(int64_t sequences, int64_t longest) {
  if (longest + kSequenceOverhead > kMaxWorkloadTokens / sequences) {
    throw Error("{} sequences of up to {} tokens are too many to hold", sequences, longest);
  }
}

int64_t RandomShape::longest() const {
  return prefix_tokens + widened(input_tokens, spread) + widened(output_tokens, spread);
}

int draw_length(int length, double spread, Random& random) {
  const int least = std::max(1, static_cast<int>(length * (1 - spread)));
  return std::uniform_int_distribution(least, static_cast<int>(widened(length, spread)))(random);
}

std::vector<Job> random_jobs(int count, const RandomShape& shape, int vocab_size, Random& random) {
  check_size(count, shape.longest());
  std::vector<TokenId> prefix;
  append_random(prefix, shape.prefix_tokens, vocab_size, random);
  std::vector<Job> jobs(count);
  for (Job& job : jobs) {
    job = {prefix, draw_length(shape.output_tokens, shape.spread, random)};
    append_random(job.prompt, draw_length(shape.input_tokens, shape.spread, random), vocab_size,
                  random);
  }
  return jobs;
}

void fill_up(std::vector<Job>& jobs, const Selection& selection,
             const std::filesystem::path& file) {
  if (std::ssize(jobs) >= selection.count) return;
  log::warning("{} has only {} usable entries{}", file.string(), jobs.size(),
               selection.repeat ? ", so they repeat" : "");
  for (size_t i = 0; selection.repeat && std::ssize(jobs) < selection.count; ++i)
    jobs.push_back(jobs[i]);
}

std::vector<Job> sharegpt_jobs(const Selection& selection, const std::filesystem::path& file,
                               const text::Tokenizer& tokenizer, std::optional<int> output_tokens,
                               Random& random) {
  check_size(selection.count, kLongestExchange);
  const Json document = read_json(file);
  std::vector<Exchange> exchanges = find_exchanges(document);
  if (exchanges.empty()) {
    throw Error("{} is not a ShareGPT file: a JSON list of entries with \"conversations\"",
                file.string());
  }
  if (selection.shuffle) std::ranges::shuffle(exchanges, random);
  std::vector<Job> jobs;
  for (const Exchange& exchange : exchanges) {
    if (auto job = to_job(exchange, tokenizer, output_tokens)) jobs.push_back(std::move(*job));
    if (std::ssize(jobs) == selection.count) return jobs;
  }
  if (jobs.empty()) {
    throw Error("{} has no exchange with a prompt of {} to {} tokens and at most {} in all",
                file.string(), kShortestTurn, kLongestPrompt, kLongestExchange);
  }
  fill_up(jobs, selection, file);
  return jobs;
}

}  // namespace quire::cli::bench
