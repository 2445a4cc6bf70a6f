#include "cli/flags/parser.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <gmock/gmock.h>
#include <unistd.h>

#include "cli/flags/values.h"
#include "support/random.h"

namespace quire::cli {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

struct Settings {
  std::string model;
  std::string config;
  int max_len = 0;
  int max_logprobs = 20;
  uint16_t port = 8000;
  bool caching = true;
  Words keys;
  std::string overrides;
  int policy = 0;
  Parsed parsed;
};

Settings parse_words(const Words& words) {
  Settings s;
  const FlagTable table{
      {"All",
       {
           {kModelFlag, any_text(s.model, "MODEL")},
           {kConfigFlag, any_text(s.config, "FILE")},
           {"--max-model-len", size(s.max_len, 1)},
           {"--max-logprobs", integer(s.max_logprobs, -1)},
           {"--port -p", integer(s.port, 0)},
           {"--enable-prefix-caching", toggle(s.caching)},
           {"--api-key", list(s.keys, "KEY"), "", "QUIRE_TEST_KEY"},
           {"--hf-overrides", json_object(s.overrides)},
           {"--scheduling-policy", choice(s.policy, {{"fcfs", 0}, {"priority", 1}})},
           {"--optimization-level -O", ignored(Shape::json)},
           {"--tensor-parallel-size -tp", missing(Shape::word, {"1"})},
           {"--enable-lora", missing(Shape::toggle)},
           {"--pooler-config", missing(Shape::json)},
       }}};
  s.parsed = parse(table, words);
  return s;
}

Settings parse_config(const std::string& yaml, Words words = {}) {
  struct Scratch {
    std::string path = fmt::format("{}quire-{}.yaml", testing::TempDir(), ::getpid());
    ~Scratch() { std::filesystem::remove(path); }
  } const file;
  std::ofstream(file.path) << yaml;
  words.push_back("--config=" + file.path);
  return parse_words(words);
}

std::string fault_of(const auto& action) {
  try {
    action();
    return "accepted";
  } catch (const UsageError& fault) {
    return fault.what();
  }
}

std::string fault(const Words& words) {
  return fault_of([&] { parse_words(words); });
}

std::string config_fault(const std::string& yaml) {
  return fault_of([&] { parse_config(yaml); });
}

TEST(Names, HaveManySpellings) {
  for (const Words& words :
       std::vector<Words>{{"--max-model-len", "7"},
                          {"--max_model_len=7"},
                          {"--max-m", "7"},
                          {"--max-model-len", "junk", "--max-model_len", "7"}}) {
    EXPECT_EQ(parse_words(words).max_len, 7);
  }
  EXPECT_EQ(parse_words({"-p=9"}).port, 9);
  EXPECT_THAT(fault({"--max", "7"}), HasSubstr("--max-logprobs, --max-model-len"));
  EXPECT_EQ(fault({"--max-modle-len", "7"}),
            "unknown flag --max-modle-len; did you mean --max-model-len?");
  EXPECT_EQ(fault({"--zebra"}), "unknown flag --zebra");
}

TEST(Switches, TurnOnAndOff) {
  EXPECT_FALSE(parse_words({"--no-enable-prefix-caching"}).caching);
  EXPECT_FALSE(parse_words({"--enable-prefix-caching=False"}).caching);
  EXPECT_TRUE(parse_words({"--no_enable_prefix_caching", "--enable-prefix-caching"}).caching);
  EXPECT_THAT(fault({"m", "--enable-prefix-caching", "false"}),
              HasSubstr("unexpected argument 'false'"));
}

TEST(Model, IsAWordOrAFlag) {
  EXPECT_EQ(parse_words({"--enable-prefix-caching", "a_b/c", "-p", "1"}).model, "a_b/c");
  EXPECT_EQ(parse_words({"--api-key", "k", "--", "-m"}).model, "-m");
  EXPECT_FALSE(parse_words({"m"}).parsed.model_by_flag);
  EXPECT_TRUE(parse_words({"--model", "m"}).parsed.model_by_flag);
}

TEST(Values, AreChecked) {
  EXPECT_EQ(parse_words({"--max-logprobs", "-1"}).max_logprobs, -1);
  EXPECT_EQ(parse_words({"--scheduling-policy", "priority"}).policy, 1);
  EXPECT_EQ(fault({"--port", "65536"}), "--port '65536' must be at most 65535");
  EXPECT_EQ(fault({"--port", "80x"}), "--port '80x' must be an integer");
  EXPECT_EQ(fault({"--port", "--max-logprobs", "1"}), "--port needs a value");
  EXPECT_THAT(fault({"--scheduling-policy", "lifo"}), HasSubstr("use one of fcfs, priority"));
}

TEST(Lists, RunToTheNextFlag) {
  EXPECT_THAT(parse_words({"--api-key", "x", "--api-key", "a", "b=c", "-p", "1"}).keys,
              ElementsAre("a", "b=c"));
  EXPECT_THAT(parse_words({"--api-key=-a=", "m"}).keys, ElementsAre("-a="));
  EXPECT_THAT(fault({"--api-key", "secret", ""}),
              AllOf(HasSubstr("empty"), Not(HasSubstr("secret"))));
}

TEST(Sizes, AreExact) {
  EXPECT_EQ(to_size("25.6k"), 25'600);
  EXPECT_EQ(to_size("4.35k"), 4'350);
  EXPECT_EQ(to_size("1.0009k"), 1'000);
  EXPECT_EQ(to_size("32K"), 32'768);
  EXPECT_EQ(to_size("2t"), 2'000'000'000'000);
  EXPECT_EQ(to_size("3G"), int64_t{3} << 30);
  for (const char* bad :
       {"", "k", ".k", "1.5K", "1.5", "1kb", "1.2.3k", "1e3k", "-1k", "9999999T", "9999999t"}) {
    EXPECT_EQ(to_size(bad), std::nullopt) << bad;
  }
  EXPECT_THAT(fault({"--max-model-len", "2G"}), HasSubstr("at most"));
}

TEST(Json, CanBeDotted) {
  const auto overrides = [](const Words& words) { return parse_words(words).overrides; };
  EXPECT_EQ(overrides({"--hf-overrides", R"({"a": {"b_c": 1}})"}),
            overrides({"--hf_overrides.a.b_c", "1"}));
  EXPECT_EQ(overrides({"--hf-overrides.a=1K", "--hf-overrides.b", "yarn", "--hf-overrides.c.d",
                       "[true, -0.5]"}),
            R"({"a":1024,"b":"yarn","c":{"d":[true,-0.5]}})");
  EXPECT_EQ(overrides({"--hf-overrides", R"({"k":[1]})", "--hf-overrides.k+", "a,2"}),
            R"({"k":[1,"a",2]})");
  EXPECT_EQ(overrides({"--hf-overrides", R"({"2k":2k,"s":"\" 2k"})"}),
            R"({"2k":2000,"s":"\" 2k"})");
  EXPECT_THAT(fault({"--hf-overrides", "{a:1}"}), HasSubstr("--hf-overrides is not valid JSON"));
  EXPECT_THAT(fault({"--hf-overrides", "[]"}), HasSubstr("must be a JSON object"));
  EXPECT_THAT(fault({"--hf-overrides.a..b", "1"}), HasSubstr("empty key"));
  EXPECT_THAT(fault({"--port.a", "1"}), HasSubstr("no member"));
}

TEST(Support, IsLoggedOrRefusedByName) {
  for (const char* level : {"-O3", "-O=3", "-O.mode=3"}) {
    EXPECT_THAT(parse_words({level}).parsed.ignored, ElementsAre("--optimization-level"));
  }
  EXPECT_EQ(fault({"-tp", "2", "-tp", "1", "--no-enable-lora", "--pooler-config", "{ }"}),
            "accepted");
  EXPECT_EQ(fault({"-O3", "-O.mode=3", "--pooler-config="}), "accepted");
  EXPECT_EQ(fault({"-tp", "2"}), "--tensor-parallel-size '2' is not supported yet; it must be 1");
  EXPECT_EQ(fault({"--enable-lora"}), "--enable-lora is not supported yet");
  EXPECT_EQ(fault({"--pooler-config.a", "1"}), "--pooler-config is not supported yet");
}

TEST(Config, TakesEveryShape) {
  const Settings s = parse_config(R"(
model: 0123
max_model_len: 32K
port:
enable-prefix-caching: false
enable-lora: no
api-key: [a, 007]
hf-overrides:
  rope: {factor: 4.0, size: 1k, type: yarn, quoted: "1", flag: True, none: ~, list: [1e-6]}
)");
  EXPECT_EQ(s.model, "0123");
  EXPECT_EQ(s.max_len, 32768);
  EXPECT_EQ(s.port, 8000);
  EXPECT_FALSE(s.caching);
  EXPECT_THAT(s.keys, ElementsAre("a", "007"));
  EXPECT_EQ(s.overrides,
            R"({"rope":{"factor":4.0,"size":1000,"type":"yarn","quoted":"1","flag":true,)"
            R"("none":null,"list":[1e-06]}})");
  EXPECT_FALSE(
      parse_config("\xef\xbb\xbf---\r\nno-enable-prefix-caching: true\r\n...\r\n").caching);
  EXPECT_EQ(parse_config("# Old line ends.\rport: 1\r").port, 1);
  EXPECT_EQ(parse_config("# Nothing.\n").port, 8000);
}

TEST(Config, RanksBetweenTheCommandLineAndTheEnvironment) {
  ::setenv("QUIRE_TEST_KEY", "variable", 1);
  EXPECT_THAT(parse_config("").keys, ElementsAre("variable"));
  EXPECT_THAT(parse_config("api-key: file").keys, ElementsAre("file"));
  EXPECT_THAT(parse_config("api-key: file", {"--api-key", "typed"}).keys, ElementsAre("typed"));
  ::unsetenv("QUIRE_TEST_KEY");
  EXPECT_EQ(parse_config("model: file", {"typed"}).model, "typed");
}

TEST(Config, FaultsNameTheFile) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"port: 1\nprot: 2", "line 2: unknown flag --prot; did you mean --port?"},
      {"port: high", "--port 'high' must be an integer"},
      {"port: [1, 2]", "does not take a list"},
      {"enable-prefix-caching: maybe", "true or false"},
      {"port: [1", "not valid YAML"},
      {"api-key: []", "must not be empty"},
      {"port=1", "lines such as"},
      {"config: other.yaml", "cannot name another"},
      {"port: 1\n---\nport: 2", "second YAML document"},
      {"hf-overrides: &a {b: *a}", "too large"},
      {"hf-overrides: {<<: {a: 1}}", "merge keys"},
      {"port: " + std::string(100'000, '['), "not valid YAML"},
  };
  for (const auto& [yaml, cause] : cases) {
    EXPECT_THAT(config_fault(yaml), AllOf(HasSubstr(".yaml: "), HasSubstr(cause)));
  }
}

TEST(Parser, AcceptsOrRefusesAnyWords) {
  test::Random random(2);
  const auto piece = [&] {
    return random.pick({"--",
                        "-",
                        "--hf-overrides",
                        "--api-key",
                        "--no-enable",
                        "--port",
                        "-O",
                        "--max-m",
                        "=",
                        ".",
                        "+",
                        "1",
                        "k",
                        "a",
                        "{",
                        "}",
                        "[",
                        "\"",
                        "\\",
                        ",",
                        " ",
                        "\xff",
                        ""});
  };
  int accepted = 0;
  for (int round = 0; round < 5000; ++round) {
    Words words(random.between(1, 3));
    for (std::string& word : words) {
      for (int count = random.between(1, 4); count > 0; --count) word += piece();
    }
    accepted += fault(words) == "accepted" ? 1 : 0;  // Anything but a UsageError fails the test.
  }
  EXPECT_GT(accepted, 500);
}

}  // namespace
}  // namespace quire::cli
