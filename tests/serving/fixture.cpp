#include "serving/fixture.h"

#include <cstdlib>
#include <fstream>
#include <future>

#include "serving/parrot.h"
#include "serving/text_codec.h"

namespace quire::serving {
namespace {

std::string tokenizer_json() {
  std::string vocabulary = R"("<unk>":0,"<s>":1,"</s>":2)";
  int id = 3;
  for (int byte = 0; byte < 256; ++byte)
    vocabulary += fmt::format(R"(,"<0x{:02X}>":{})", byte, id++);
  for (const char* piece : {"▁", "a", "b", "e", "h", "o", "s", "t", "u", "th", "▁s", "▁so", "ab"}) {
    vocabulary += fmt::format(R"(,"{}":{})", piece, id++);
  }
  return R"({
    "added_tokens": [{"id": 1, "content": "<s>", "special": true, "normalized": false},
                     {"id": 2, "content": "</s>", "special": true, "normalized": false}],
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first",
                      "split": false},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
      {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
    "model": {"type": "BPE", "unk_token": "<unk>", "byte_fallback": true,
              "merges": ["t h", "▁ s", "▁s o", "a b"], "vocab": {)" +
         vocabulary + "}}}";
}

}  // namespace

ServiceTest::ServiceTest() {
  std::string path = testing::TempDir() + "quire-XXXXXX";
  QUIRE_CHECK(mkdtemp(path.data()) != nullptr);
  folder = path;
  write("tokenizer.json", tokenizer_json());
  write("tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>"})");
}

ServiceTest::~ServiceTest() { std::filesystem::remove_all(folder); }

void ServiceTest::write(const std::string& file, std::string_view content) const {
  std::ofstream(folder / file) << content;
}

Service& ServiceTest::service() {
  const auto record = [this](const Sampling& sampling) {
    const std::scoped_lock lock(mutex_);
    samplings_.push_back(sampling);
  };
  if (!service_) {
    service_ = std::make_unique<Service>(test::parrot(text::Tokenizer(folder), kContext, record),
                                         folder, options);
  }
  return *service_;
}

Request ServiceTest::force(std::string_view text) {
  return {.prompts = {service().codec().tokenizer()->encode(text, false)}};
}

std::vector<Output> ServiceTest::stream(Request request) {
  auto done = std::make_shared<std::promise<void>>();
  std::vector<Output> outputs;
  const Generation generation = service().generate(std::move(request), [&, done](Output output) {
    outputs.push_back(std::move(output));
    if (outputs.back().last) done->set_value();
  });
  done->get_future().wait();
  return outputs;
}

std::vector<Sampling> ServiceTest::samplings(Request request) {
  service().complete(std::move(request));
  const std::scoped_lock lock(mutex_);
  return std::exchange(samplings_, {});
}

std::string ServiceTest::refusal(Request request) {
  try {
    service().complete(std::move(request));
  } catch (const RequestError& fault) {
    return fault.field() + ": " + fault.what();
  }
  return "accepted";
}

}  // namespace quire::serving
