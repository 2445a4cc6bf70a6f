#include "cli/bench/serve/vocabulary.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/log.h"
#include "base/utf8.h"
#include "hub/gguf.h"
#include "hub/resolve.h"
#include "hub/settings.h"
#include "serving/model_text.h"

namespace quire::cli::bench {
namespace {

constexpr int kIdsOfAnyModel = 256;
constexpr int kMaxVocabulary = 1 << 24;
constexpr int kMaxRounds = 20;

std::filesystem::path find_folder(const ServerSettings& server) {
  if (server.skip_tokenizer) return hub::expand_home(server.model);
  try {
    return hub::resolve({.name = server.tokenizer.empty() ? server.model : server.tokenizer},
                        hub::Files::text);
  } catch (const Error& fault) {
    throw Error("no tokenizer: {}. Name one with --tokenizer, or give --skip-tokenizer-init",
                fault.what());
  }
}

bool has_tokenizer(const std::filesystem::path& folder) {
  constexpr std::array kFiles{"tokenizer.json", "vocab.json", "vocab.txt"};
  return hub::is_gguf(folder) || std::ranges::any_of(kFiles, [&](const char* name) {
           return std::filesystem::exists(folder / name);
         });
}

int configured_size(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (!std::filesystem::exists(folder / "config.json", ignored)) return kIdsOfAnyModel;
  const Json config = read_json(folder / "config.json");
  const auto size = config.find("vocab_size");
  const bool valid =
      size != config.end() && size->is_number_integer() && *size > 0 && *size <= kMaxVocabulary;
  return valid ? size->get<int>() : kIdsOfAnyModel;
}

}  // namespace

Vocabulary::Vocabulary(const ServerSettings& server) : folder_(find_folder(server)) {
  if (!server.skip_tokenizer) {
    if (!server.tokenizer.empty() || has_tokenizer(folder_)) {
      tokenizer_.emplace(serving::read_tokenizer(folder_));
    } else {
      log::info("{} has no tokenizer, so random prompts are token ids", server.model);
    }
  }
  const int size = tokenizer_ ? tokenizer_->size() : configured_size(folder_);
  for (int id = 0; id < size; ++id) {
    const TokenId token{id};
    // A part of a character cannot be sent as text.
    if (!tokenizer_ || (!tokenizer_->is_special(token) && !tokenizer_->bytes(token).empty() &&
                        utf8::is_valid(tokenizer_->bytes(token)))) {
      pool_.push_back(token);
    }
  }
  if (pool_.empty()) throw Error("the tokenizer in {} has no token of text", folder_.string());
}

int Vocabulary::added_tokens() const {
  return tokenizer_ ? static_cast<int>(tokenizer_->encode("", true).size()) : 0;
}

std::vector<TokenId> Vocabulary::draw(int count, Random& random) const {
  return make_job({}, count, 0, random).prompt;
}

Job Vocabulary::make_job(std::vector<TokenId> prefix, int count, int output_tokens,
                         Random& random) const {
  Job job{std::move(prefix), output_tokens};
  fill(job.prompt, job.prompt.size() + count, random);
  if (tokenizer_) job.text = settle(job.prompt, random);
  return job;
}

void Vocabulary::fill(std::vector<TokenId>& tokens, size_t length, Random& random) const {
  std::uniform_int_distribution<size_t> index(0, pool_.size() - 1);
  while (tokens.size() < length) tokens.push_back(pool_[index(random)]);
  tokens.resize(length);
}

// Random neighbours merge or split when their text is tokenized, so the end is trimmed or extended
// until the length holds.
std::string Vocabulary::settle(std::vector<TokenId>& tokens, Random& random) const {
  const size_t length = tokens.size();
  for (int round = 1;; ++round) {
    std::string text = tokenizer_->decode(tokens, false);
    tokens = tokenizer_->encode(text, false);
    if (tokens.size() == length || round == kMaxRounds) return text;
    // Cutting at the same place again could split the same character again.
    if (round > 1 && tokens.size() > length)
      tokens.resize(length - std::min<size_t>(length, round));
    fill(tokens, length, random);
  }
}

}  // namespace quire::cli::bench
