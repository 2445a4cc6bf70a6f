#include "cli/bench/serve/drafts.h"

#include <cmath>
#include <cstdlib>
#include <sstream>

#include "base/error.h"
#include "cli/bench/serve/requests.h"

namespace quire::cli::bench {
namespace {

constexpr std::string_view kPrefix = "vllm:spec_decode_num_";
constexpr std::chrono::seconds kTimeout{10};

void add_sample(const std::string& line, Drafts& drafts) {
  const size_t name_end = line.find_first_of("{ ");
  const size_t value_start = line.find(' ', std::max(name_end, line.rfind('}') + 1));
  if (value_start == std::string::npos) return;
  const std::string name = line.substr(kPrefix.size(), name_end - kPrefix.size());
  const int64_t value = std::llround(std::strtod(&line[value_start], nullptr));
  if (name == "drafts_total") drafts.rounds += value;
  if (name == "draft_tokens_total") drafts.tokens += value;
  if (name == "accepted_tokens_total") drafts.accepted += value;
  constexpr std::string_view kLabel = "position=\"";
  if (const size_t at = line.rfind(kLabel);
      name == "accepted_tokens_per_pos_total" && at != std::string::npos)
    drafts.by_position[std::strtol(&line[at + kLabel.size()], nullptr, 10)] += value;
}

}  // namespace

std::optional<Drafts> fetch_drafts(const ServerSettings& server) {
  hub::http::Request request = make_request(server, "/metrics");
  request.timeout = kTimeout;
  std::istringstream lines;
  try {
    lines.str(hub::http::send(request).body);
  } catch (const Error&) {  // The requests themselves will say what is wrong.
    return std::nullopt;
  }
  std::optional<Drafts> drafts;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(kPrefix)) add_sample(line, drafts ? *drafts : drafts.emplace());
  }
  return drafts;
}

std::optional<Drafts> drafts_since(const std::optional<Drafts>& before,
                                   const ServerSettings& server) {
  if (!before) return std::nullopt;
  std::optional<Drafts> now = fetch_drafts(server);
  if (!now || now->rounds <= before->rounds || now->tokens <= before->tokens) return std::nullopt;
  now->rounds -= before->rounds;
  now->tokens -= before->tokens;
  now->accepted -= before->accepted;
  for (const auto& [position, count] : before->by_position) now->by_position[position] -= count;
  return now;
}

}  // namespace quire::cli::bench
