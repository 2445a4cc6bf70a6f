// An input is a text, then perhaps a zero byte and a tokenizer.json. Without one, the text goes
// through a small built-in tokenizer.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/utf8.h"
#include "text/detokenizer.h"
#include "text/tokenizer.h"

namespace quire::text {
namespace {

constexpr std::string_view kBuiltIn = R"json({
  "added_tokens": [
    {"id": 11, "content": "<s>", "special": true, "lstrip": true, "rstrip": true},
    {"id": 12, "content": "ba", "normalized": true, "single_word": true}],
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Lowercase"}]},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "pattern": {"Regex": " ?\\p{L}+|\\s+(?!\\S)"}, "behavior": "Isolated"},
    {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false}]},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "unk_token": "?", "fuse_unk": true, "byte_fallback": true,
    "vocab": {"?": 0, "a": 1, "b": 2, "▁": 3, "ab": 4, "aa": 5, "▁ab": 6,
              "<0xC3>": 7, "<0xA9>": 8, "<0xF0>": 9, "<0x20>": 10},
    "merges": ["a b", ["a", "a"], "▁ ab"]}
})json";

class ScratchFolder {
 public:
  ScratchFolder() : path_(std::filesystem::temp_directory_path() / "quire-fuzz-XXXXXX") {
    QUIRE_CHECK(mkdtemp(path_.data()) != nullptr);
  }
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  Tokenizer load(std::string_view json) const {
    std::ofstream(path_ + "/tokenizer.json", std::ios::binary) << json;
    return Tokenizer(path_);
  }

 private:
  std::string path_;
};

void check_stream(const Tokenizer& tokenizer, std::span<const TokenId> tokens, bool skip) {
  const size_t cut = tokens.size() / 2;
  Detokenizer start(tokenizer, {}, skip);
  Detokenizer rest(tokenizer, tokens.first(cut), skip);
  std::string joined;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::string piece = (i < cut ? start : rest).push(tokens[i]);
    QUIRE_CHECK(utf8::is_valid(piece));
    joined += piece;
  }
  joined += rest.finish();
  // The two differ only by the U+FFFD of a character that the prompt left broken.
  QUIRE_CHECK(!start.finish().empty() || joined == tokenizer.decode(tokens, skip));
}

void exercise(const Tokenizer& tokenizer, std::string_view bytes) {
  const std::string text = utf8::repair(bytes);
  const std::vector<TokenId> tokens = tokenizer.encode(text, true);
  for (const TokenId token : tokens) QUIRE_CHECK(raw(token) >= 0 && raw(token) < tokenizer.size());
  QUIRE_CHECK(tokens == tokenizer.encode(text, true));
  check_stream(tokenizer, tokens, false);

  std::vector<TokenId> arbitrary;
  for (const char byte : bytes) arbitrary.push_back(TokenId{byte % (tokenizer.size() + 2)});
  check_stream(tokenizer, arbitrary, true);

  const std::vector<TokenId> bare = tokenizer.encode(text, false);
  const size_t half = bare.size() / 2;
  QUIRE_CHECK(std::ranges::equal(tokenizer.encode_truncated(text, false, half, Keep::start),
                                 std::span(bare).first(half)));
  QUIRE_CHECK(std::ranges::equal(tokenizer.encode_truncated(text, false, half, Keep::end),
                                 std::span(bare).last(half)));
  QUIRE_CHECK(tokenizer.encode_pair_truncated(text, text, false, half).tokens.size() == half);
}

void run(std::string_view input) {
  log::set_level(log::Level::error);
  static const ScratchFolder folder;
  static const Tokenizer built_in = folder.load(kBuiltIn);
  const size_t divide = input.find('\0');
  if (divide == std::string_view::npos) {
    exercise(built_in, input);
    return;
  }
  try {
    exercise(folder.load(input.substr(divide + 1)), input.substr(0, divide));
  } catch (const Error& refusal) {
    QUIRE_CHECK(*refusal.what() != '\0');
  }
}

}  // namespace
}  // namespace quire::text

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  quire::text::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
