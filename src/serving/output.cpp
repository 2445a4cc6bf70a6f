#include "serving/output.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace quire::serving {

void Output::append(Output next) {
  choice = next.choice;
  text += next.text;
  std::ranges::move(next.tokens, std::back_inserter(tokens));
  offsets.insert(offsets.end(), next.offsets.begin(), next.offsets.end());
  if (!next.prompt_scores.empty()) prompt_scores = std::move(next.prompt_scores);
  cached_tokens = next.cached_tokens;
  ending = std::move(next.ending);
}

}  // namespace quire::serving
