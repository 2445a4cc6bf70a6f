// Lets the Python tests drive a tokenizer: `tokenizer_probe FOLDER` answers each line of JSON on
// standard input with a line of JSON.

#include <ctime>
#include <future>
#include <iostream>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "text/detokenizer.h"
#include "text/tokenizer.h"

namespace quire::text {
namespace {

using Tokens = std::vector<TokenId>;

static_assert(std::is_nothrow_move_constructible_v<Detokenizer> &&
              std::is_nothrow_move_assignable_v<Detokenizer>);

Json stream(const Tokenizer& tokenizer, const Json& request) {
  Detokenizer detokenizer(tokenizer, request.at("prompt").get<Tokens>(),
                          request.at("skip").get<bool>());
  Json pieces = Json::array();
  for (const TokenId token : request.at("ids").get<Tokens>()) {
    pieces.push_back(detokenizer.push(token));
  }
  pieces.push_back(detokenizer.finish());
  return pieces;
}

Json describe_tokens(const Tokenizer& tokenizer, const Tokens& tokens) {
  Json described = Json::array();
  for (const TokenId token : tokens) {
    const std::string_view bytes = tokenizer.bytes(token);
    described.push_back({{"spelling", tokenizer.spelling(token)},
                         {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())},
                         {"special", tokenizer.is_special(token)}});
  }
  return described;
}

Json encode_at_once(const Tokenizer& tokenizer, const std::vector<std::string>& texts) {
  std::vector<std::future<Tokens>> jobs;
  jobs.reserve(texts.size());
  for (const std::string& text : texts) {
    jobs.push_back(std::async(std::launch::async, [&] { return tokenizer.encode(text, true); }));
  }
  Json results = Json::array();
  for (auto& job : jobs) results.push_back(job.get());
  return results;
}

// In processor time, which other programs disturb less.
double seconds_since(std::clock_t start) {
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

Json time_round_trip(const Tokenizer& tokenizer, const std::string& text) {
  const std::clock_t start = std::clock();
  const Tokens tokens = tokenizer.encode(text, false);
  const double encoding = seconds_since(start);
  const bool is_same = tokenizer.decode(tokens, false) == text;
  return {{"encoding", encoding}, {"decoding", seconds_since(start) - encoding}, {"same", is_same}};
}

// One text or a pair, with either a limit or a length to truncate to.
Json encode_input(const Tokenizer& tokenizer, const Json& request) {
  const auto texts = request.at("texts").get<std::vector<std::string>>();
  const bool add = request.value("add", true);
  const size_t limit = request.value("limit", Tokenizer::kNoLimit);
  const bool truncates = request.contains("most");
  const size_t most = request.value("most", size_t{0});
  std::optional<Keep> keep;
  if (request.contains("keep")) keep = request["keep"] == "end" ? Keep::end : Keep::start;

  const std::clock_t start = std::clock();
  EncodedPair result;
  if (texts.size() == 2) {
    result = truncates ? tokenizer.encode_pair_truncated(texts[0], texts[1], add, most, keep)
                       : tokenizer.encode_pair(texts[0], texts[1], add, limit);
  } else {
    result.tokens = truncates ? tokenizer.encode_truncated(texts.at(0), add, most, keep)
                              : tokenizer.encode(texts.at(0), add, limit);
  }
  const double seconds = seconds_since(start);
  return {{"ids", result.tokens},
          {"type_one_start", result.type_one_start ? Json(*result.type_one_start) : Json()},
          {"seconds", seconds}};
}

Json time_each(const Tokenizer& tokenizer, const std::vector<std::string>& texts) {
  const std::clock_t start = std::clock();
  for (const std::string& text : texts) tokenizer.encode(text, true);
  return seconds_since(start);
}

Json answer(const Tokenizer& tokenizer, const Json& request) {
  const auto action = request.at("action").get<std::string>();
  if (action == "encode") {
    return tokenizer.encode(request.at("text").get<std::string>(), request.at("add").get<bool>());
  }
  if (action == "encode_bytes") {
    const auto bytes = request.at("bytes").get<std::vector<unsigned char>>();
    return tokenizer.encode(std::string(bytes.begin(), bytes.end()), false);
  }
  if (action == "decode") {
    return tokenizer.decode(request.at("ids").get<Tokens>(), request.at("skip").get<bool>());
  }
  if (action == "stream") return stream(tokenizer, request);
  if (action == "describe") return describe_tokens(tokenizer, request.at("ids").get<Tokens>());
  if (action == "encode_at_once") {
    return encode_at_once(tokenizer, request.at("texts").get<std::vector<std::string>>());
  }
  if (action == "encode_input") return encode_input(tokenizer, request);
  if (action == "time_each") {
    return time_each(tokenizer, request.at("texts").get<std::vector<std::string>>());
  }
  if (action == "time") return time_round_trip(tokenizer, request.at("text").get<std::string>());
  throw Error("unknown action {}", action);
}

// Json::dump throws on text that is not UTF-8, which is just what a test should hear of.
void reply(const Json& message) { std::cout << message.dump() << '\n' << std::flush; }

void serve(const char* folder) {
  const std::clock_t start = std::clock();
  const Tokenizer tokenizer(folder);
  const Json eos = tokenizer.eos() ? Json(*tokenizer.eos()) : Json();
  reply(
      {{"result", {{"size", tokenizer.size()}, {"eos", eos}, {"loading", seconds_since(start)}}}});
  for (std::string line; std::getline(std::cin, line);) {
    try {
      reply({{"result", answer(tokenizer, parse_json(line))}});
    } catch (const Error& fault) {
      reply({{"error", fault.what()}});
    }
  }
}

}  // namespace
}  // namespace quire::text

int main(int argc, char** argv) {
  QUIRE_CHECK(argc == 2);
  std::ios::sync_with_stdio(false);
  try {
    quire::text::serve(argv[1]);
  } catch (const quire::Error& fault) {
    std::cout << quire::dump_json({{"error", fault.what()}}) << '\n';
    return 1;
  }
}
