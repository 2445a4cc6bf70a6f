#include "hub/checkpoint.h"

#include <cstdlib>
#include <fstream>
#include <numeric>

#include <gmock/gmock.h>
#include <sys/stat.h>

#include "base/error.h"
#include "support/random.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Key;

constexpr auto kSingle = "model.safetensors";
constexpr auto kIndex = "model.safetensors.index.json";
constexpr auto kFirst = "model-00001-of-00002.safetensors";
constexpr auto kSecond = "model-00002-of-00002.safetensors";

template <typename T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string safetensors(const std::string& header, const std::string& data) {
  return bytes_of<uint64_t>({header.size()}) + header + data;
}

std::string entry(std::string_view name, std::string_view type, std::string_view shape, int begin,
                  int end) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", name, type,
                     shape, begin, end);
}

std::string one_scalar(std::string_view name, float value = 1) {
  return safetensors("{" + entry(name, "F32", "[]", 0, 4) + "}", bytes_of<float>({value}));
}

std::vector<float> read_floats(const StoredTensor& tensor, uint64_t first, size_t count) {
  std::vector<float> values(count);
  tensor.read(first, DType::f32, std::as_writable_bytes(std::span(values)));
  return values;
}

class CheckpointTest : public testing::Test {
 protected:
  CheckpointTest() {
    std::string pattern = testing::TempDir() + "quire-XXXXXX";
    folder = ::mkdtemp(pattern.data());
  }
  ~CheckpointTest() override { fs::remove_all(folder); }

  void write(const std::string& name, const std::string& bytes) const {
    std::ofstream(folder / name) << bytes;
  }

  void write_index(std::string_view a, std::string_view b) const {
    write(kIndex, fmt::format(R"({{"weight_map":{{"a":"{}","b":"{}"}}}})", a, b));
  }

  std::string fault() const {
    try {
      const Checkpoint checkpoint(folder);
      return "loaded";
    } catch (const Error& error) {
      return error.what();
    }
  }

  fs::path folder;
};

TEST_F(CheckpointTest, ReadsEachTypeFromAnyOffset) {
  const std::string header = fmt::format(
      R"({{"__metadata__":{{"format":"pt"}},{},{},{},{},{}}}  )", entry("half", "F16", "[2]", 5, 9),
      entry("byte", "I8", "[1]", 0, 1), entry("empty", "F32", "[0,7]", 1, 1),
      entry("brain", "BF16", "[1,2]", 1, 5), entry("single", "F32", "[2]", 9, 17));
  write(kSingle, safetensors(header, "x" + bytes_of<uint16_t>({0x3fc0, 0xc000, 0x3c00, 0xb800}) +
                                         bytes_of<float>({7, 9})));
  const Checkpoint checkpoint(folder);
  const auto& tensors = checkpoint.tensors();
  EXPECT_THAT(read_floats(tensors.at("brain"), 0, 2), ElementsAre(1.5, -2));
  EXPECT_THAT(read_floats(tensors.at("half"), 0, 2), ElementsAre(1, -0.5));
  EXPECT_THAT(read_floats(tensors.at("single"), 1, 1), ElementsAre(9));
  EXPECT_THAT(tensors.at("brain").shape, ElementsAre(1, 2));
  EXPECT_EQ(tensors.at("byte").type_name, "I8");
  EXPECT_FALSE(tensors.at("byte").type);
}

TEST_F(CheckpointTest, ConvertsALongStretch) {
  std::vector<uint16_t> bits(150'001);
  for (size_t i = 0; i < bits.size(); ++i) bits[i] = i % 30'011;
  write(kSingle,
        safetensors("{" + entry("a", "BF16", "[150001]", 0, 300'002) + "}", bytes_of(bits)));
  const Checkpoint checkpoint(folder);
  const std::vector<float> values = read_floats(checkpoint.tensors().at("a"), 3, bits.size() - 3);
  for (size_t i = 0; i < values.size(); ++i)
    ASSERT_EQ(std::bit_cast<uint32_t>(values[i]), uint32_t{bits[i + 3]} << 16);
}

TEST_F(CheckpointTest, NamesTheFileAndWhatIsWrongWithIt) {
  const auto with = [](const std::string& entries, int size) {
    return safetensors("{" + entries + "}", std::string(size, '\0'));
  };
  const std::string good = entry("a", "F32", "[2]", 0, 8);
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "truncated"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"},
      {"<!DOCTYPE html><title>Sign in</title>", "web page"},
      {std::string("GGUF\3\0\0\0\0", 9), "GGUF"},
      {std::string(100, '\0'), "not a safetensors file"},
      {with(good, 9), "damaged"},
      {safetensors("{\"a\":", ""), "damaged header"},
      {safetensors("[]", ""), "not a JSON object"},
      {safetensors(std::string(100'000, '['), ""), "nested"},
      {with(R"("a":3)", 0), "dtype"},
      {with(R"("a":{"dtype":"F32","shape":[],"data_offsets":[0]})", 4), "data_offsets"},
      {with(entry("a", "F31", "[2]", 0, 8), 8), "F31"},
      {with(entry("a", "F32", "[-2]", 0, 8), 8), "shape"},
      {with(entry("a", "F32", "[2.0]", 0, 8), 8), "shape"},
      {with(entry("a", "F32", "[3]", 0, 8), 8), "takes 12 bytes, but its offsets span 8"},
      {with(entry("a", "F32", "[2]", 8, 0), 8), "data_offsets"},
      {with(entry("a", "F32", "[4294967296,4294967296]", 0, 0), 0), "impossibly large"},
      {with(good + "," + entry("b", "F32", "[2]", 4, 12), 12), "tensor b overlaps"},
      {with(good + "," + entry("b", "F32", "[2]", 12, 20), 20), "gap"},
  };
  for (const auto& [bytes, cause] : cases) {
    write(kSingle, bytes);
    EXPECT_THAT(fault(), AllOf(HasSubstr(folder / kSingle), HasSubstr(cause)));
  }
}

TEST_F(CheckpointTest, NoticesTruncationAtEveryLength) {
  const std::string whole = one_scalar("a");
  for (size_t length = 0; length < whole.size(); ++length) {
    write(kSingle, whole.substr(0, length));
    EXPECT_THAT(fault(), HasSubstr("truncated"));
  }
}

TEST_F(CheckpointTest, NoDamageYieldsATensorOutsideTheFile) {
  const std::string whole = safetensors(
      "{" + entry("a", "F32", "[2,3]", 0, 24) + "," + entry("b", "F16", "[5]", 24, 34) + "}",
      std::string(34, 'x'));
  test::Random random(1);
  int loaded = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string damaged = whole;
    for (int edits = random.between(1, 2); edits > 0; --edits) {
      damaged[random.between(0, whole.size() - 1)] =
          random.pick({'0', '1', '9', '-', ',', '"', ' ', '\0', '\xff'});
    }
    write(kSingle, damaged);
    if (fault() != "loaded") continue;
    ++loaded;
    const Checkpoint checkpoint(folder);
    for (const auto& [name, tensor] : checkpoint.tensors()) {
      const auto count =
          std::reduce(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies());
      ASSERT_LE(tensor.offset + count * size_of(tensor.type.value()), whole.size());
    }
  }
  EXPECT_GT(loaded, 50);
}

TEST_F(CheckpointTest, NamesWhatIsNotAFile) {
  fs::create_symlink("../../blobs/gone", folder / kSingle);
  EXPECT_THAT(fault(),
              HasSubstr("model.safetensors is a link to ../../blobs/gone, which is missing"));
  fs::remove(folder / kSingle);
  ASSERT_EQ(::mkfifo((folder / kSingle).c_str(), 0600), 0);
  EXPECT_THAT(fault(), HasSubstr("not a regular file"));
}

TEST_F(CheckpointTest, SaysWhatAFolderHasInsteadOfWeights) {
  EXPECT_THAT(fault(), HasSubstr("neither model.safetensors nor"));
  for (const auto& [name, cause] : {std::pair{"consolidated.safetensors", "Mistral"},
                                    {"adapter_model.safetensors", "base model"}}) {
    write(name, one_scalar("a"));
    EXPECT_THAT(fault(), AllOf(HasSubstr(name), HasSubstr(cause)));
    fs::remove(folder / name);
  }
}

TEST_F(CheckpointTest, SkipsStrayFilesWithAndWithoutAnIndex) {
  write(kFirst, one_scalar("a"));
  write(kSecond, one_scalar("b"));
  for (const char* stray : {"consolidated.safetensors", "adapter_model.safetensors",
                            "._model.safetensors", "optimizer.safetensors", "pytorch_model.bin"})
    write(stray, "junk");
  EXPECT_THAT(Checkpoint(folder).tensors(), ElementsAre(Key("a"), Key("b")));
  write_index(kFirst, kSecond);
  write("model-00001-of-00009.safetensors", "junk");
  EXPECT_THAT(Checkpoint(folder).tensors(), ElementsAre(Key("a"), Key("b")));
  write(kSingle, one_scalar("c"));
  EXPECT_THAT(Checkpoint(folder).tensors(), ElementsAre(Key("c")));
}

TEST_F(CheckpointTest, NamesAMissingShardWithAndWithoutAnIndex) {
  write(kFirst, one_scalar("a"));
  EXPECT_THAT(fault(), HasSubstr(std::string(kSecond) + " is missing"));
  write_index(kFirst, kSecond);
  EXPECT_THAT(fault(), HasSubstr(std::string(kSecond) + " is missing"));
  write(kSecond, one_scalar("c"));
  EXPECT_THAT(fault(), HasSubstr(std::string(kSecond) + " lacks tensor b"));
}

TEST_F(CheckpointTest, OnlyTheIndexCanChooseBetweenTwoCopies) {
  write(kFirst, one_scalar("a", 1));
  write(kSecond,
        safetensors("{" + entry("a", "F32", "[]", 0, 4) + "," + entry("b", "F32", "[]", 4, 8) + "}",
                    bytes_of<float>({2, 3})));
  EXPECT_THAT(fault(), HasSubstr("tensor a is in both"));
  write_index(kFirst, kSecond);
  EXPECT_THAT(read_floats(Checkpoint(folder).tensors().at("a"), 0, 1), ElementsAre(1));
}

TEST_F(CheckpointTest, RefusesABadIndex) {
  for (const char* path : {"../x.safetensors", "/x.safetensors", "a/../../x", "", "x\\u0000y"}) {
    write_index(kFirst, path);
    EXPECT_THAT(fault(), AllOf(HasSubstr(kIndex), HasSubstr("not a file of the model's folder")));
  }
  for (const char* text : {"", "[]", "{}", R"({"weight_map":{}})", R"({"weight_map":{"a":1}})"}) {
    write(kIndex, text);
    EXPECT_THAT(fault(), HasSubstr(kIndex));
  }
}

}  // namespace
}  // namespace quire::hub
