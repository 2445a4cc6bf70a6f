// Shows the drafts that no client sees.
// Usage: draft_probe FLAGS, with the engine's flags. It reads a JSON list of prompts, and writes a
// line of {request, tokens, drafts} for each step of each. A random head is seldom right, so masks
// make the model draw some of the drafts.

#include <iostream>
#include <map>

#include <nlohmann/json.hpp>

#include "backends/fixed_mask.h"
#include "base/json.h"
#include "cli/engine_flags.h"
#include "cli/flags/parser.h"
#include "serving/model_loader.h"
#include "support/run_requests.h"

namespace quire::cli {
namespace {

void probe(const Words& arguments) {
  serving::Options options;
  EngineFlags flags(options);
  FlagTable table;
  flags.add_to(table);
  parse(table, arguments);
  flags.finish();
  const serving::LoadedModel model = load_model(locate_model(options.engine), options.engine);

  engine::Scheduler scheduler(model.scheduler);
  test::Random random(1);
  const auto anything = std::make_shared<test::FixedMask>(random, model.vocab_size, 1);
  for (uint64_t id = 0; const Json& prompt : Json::parse(std::cin)) {
    scheduler.add(
        {.id = RequestId{id++}, .prompt = prompt, .max_tokens = 40, .constraint = anything});
  }

  std::map<RequestId, std::vector<TokenId>> drafts;
  const auto write_masks = [&](std::span<uint32_t> masks) {
    const int words = mask_words(model.vocab_size);
    for (const auto [id, count] : scheduler.masked_requests()) {
      for (int i = 0; i < count; ++i, masks = masks.subspan(words)) {
        const bool agrees = i < std::ssize(drafts[id]) && random.chance(0.6);
        const int token = agrees ? raw(drafts[id][i]) : random.between(0, model.vocab_size - 1);
        std::ranges::fill(masks.first(words), 0);
        masks[token / 32] = 1U << token % 32;
      }
    }
  };
  test::drive(scheduler, model.executable(), write_masks, [&](const engine::Update& update) {
    drafts[update.id] = update.drafts;
    Json line{{"request", update.id}, {"tokens", Json::array()}, {"drafts", update.drafts}};
    for (const engine::ScoredToken& drawn : update.tokens) line["tokens"].push_back(drawn.token);
    std::cout << line << '\n';
  });
}

}  // namespace
}  // namespace quire::cli

int main(int count, char** words) try {
  quire::cli::probe({words + 1, words + count});
} catch (const std::exception& fault) {
  std::cerr << fault.what() << '\n';
  return 1;
}
