// The public header, through the shared library alone.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>
#include <stdexcept>

#include <gmock/gmock.h>
#include <quire/quire.h>

namespace quire {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// Random weights, whose tokens are the printable ASCII characters and then EOS.
class LlmTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
    std::ofstream file(folder_ + "/tokenizer.json");
    file << R"({"decoder": {"type": "Fuse"}, "model": {"type": "BPE", "merges": [], "vocab": {)";
    for (int c = ' '; c <= '~'; ++c)
      file << R"("\u00)" << std::hex << c << "\":" << std::dec << c - ' ' << ',';
    file << R"("</s>": 95}}, "added_tokens": [{"id": 95, "content": "</s>", "special": true}]})";
    std::ofstream(folder_ + "/tokenizer_config.json")
        << R"({"eos_token": "</s>", "chat_template": "{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}"})";
  }

  void TearDown() override { std::filesystem::remove_all(folder_); }

  LLM load(std::vector<std::string> flags = {}) const {
    flags.insert(flags.end(), {"--load-format=dummy", "--device=cpu", "--threads=1", "--tokenizer",
                               folder_, R"(--hf-overrides={"vocab_size": 96})"});
    return LLM(QUIRE_SHAPE, flags);
  }

  SamplingParams params{.max_tokens = 40, .seed = 1, .extra = R"({"ignore_eos": true})"};

 private:
  std::string folder_ = testing::TempDir() + "quire-XXXXXX";
};

TEST_F(LlmTest, AStreamABatchAChatAndThreadsAgree) {
  LLM llm = load();
  params.logprobs = true;
  std::string streamed;
  const Completion alone = llm.generate("user: Tide", params, [&](std::string_view text) {
    streamed += text;
    return true;
  });
  EXPECT_EQ(alone.text, streamed);
  EXPECT_EQ(alone.finish_reason, "length");
  EXPECT_EQ(alone.token_ids.size(), 40);
  EXPECT_THAT(alone.logprobs, testing::AllOf(testing::SizeIs(40), testing::Each(testing::Lt(0))));
  std::vector<int32_t> visible = alone.token_ids;
  std::erase(visible, 95);
  EXPECT_EQ(llm.tokenize(alone.text), visible);

  auto chat = std::async(std::launch::async, [&] { return llm.chat({{"user", "Tide"}}, params); });
  const std::vector<Completion> batch = llm.generate_all({"Moss", "user: Tide"}, params);
  EXPECT_NE(batch.at(0).logprobs, alone.logprobs);
  EXPECT_EQ(batch.at(1).logprobs, alone.logprobs);
  EXPECT_EQ(chat.get().logprobs, alone.logprobs);
}

TEST_F(LlmTest, TheCallbackCanEndTheOutputOrThrow) {
  LLM llm = load();
  params.max_tokens = 2000;
  const Completion cut = llm.generate("Tide", params, [](std::string_view) { return false; });
  EXPECT_EQ(cut.finish_reason, "abort");
  EXPECT_LT(cut.token_ids.size(), 2000);
  EXPECT_THROW(
      llm.generate("Tide", params, [](std::string_view) -> bool { throw std::range_error(""); }),
      std::range_error);
  EXPECT_EQ(llm.generate("Tide", {.json_schema = R"({"const": 7})"}).text, "7");
}

TEST_F(LlmTest, FaultsAreStandardExceptionsThatNameTheCause) {
  const auto refused = [](const char* words) {
    return ThrowsMessage<std::invalid_argument>(HasSubstr(words));
  };
  EXPECT_THAT([&] { load({"--no-such-flag"}); }, refused("--no-such-flag"));
  EXPECT_THAT([] { LLM("/no/such/folder"); },
              ThrowsMessage<std::runtime_error>(HasSubstr("/no/such/folder")));
  LLM llm = load({"--max-model-len", "64"});
  EXPECT_THAT([&] { llm.generate("a", {.top_p = 2}); }, refused("top_p"));
  EXPECT_THAT([&] { llm.generate("a", {.extra = R"({"topp": 1})"}); }, refused("topp"));
  EXPECT_THAT([&] { llm.generate("a", {.extra = R"({"n": 2})"}); }, refused("n above 1"));
  EXPECT_THAT([&] { llm.generate_all({"a", std::string(65, 'a')}); }, refused("context length"));
  EXPECT_THAT([&] { llm.chat({{"user", "\xff"}}); }, refused("UTF-8"));
  EXPECT_THAT([&] { llm.generate("a\xff"); }, refused("UTF-8"));
  EXPECT_THROW(llm.embed({"a"}), std::invalid_argument);
  EXPECT_EQ(llm.generate("a", params).token_ids.size(), 40);
}

TEST_F(LlmTest, Embeds) {
  LLM llm = load({"--runner=pooling", "--convert=embed"});
  const auto vectors = llm.embed({"Tide", "Moss", "Tide"});
  EXPECT_EQ(vectors.at(0).size(), 256);
  EXPECT_NE(vectors.at(0), vectors.at(1));
  EXPECT_EQ(vectors.at(0), vectors.at(2));
}

}  // namespace
}  // namespace quire
