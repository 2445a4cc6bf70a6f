#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include <gtest/gtest.h>

#include "serving/service.h"

namespace quire::serving {

// A service over the parrot, with a byte-fallback tokenizer: <unk>, <s>, </s>, the bytes, and a few
// pieces of words.
class ServiceTest : public testing::Test {
 protected:
  static constexpr TokenId kEos{2};
  static constexpr int kContext = 256;

  ServiceTest();
  ~ServiceTest() override;

  void write(const std::string& file, std::string_view content) const;

  // Starts on first use, with `options` and the files written until then.
  Service& service();

  // A request whose answer is `text`, after a space.
  Request force(std::string_view text);

  // Every output of a request, in order.
  std::vector<Output> stream(Request request);

  // The settings that the model was given for each sequence of a request.
  std::vector<Sampling> samplings(Request request);

  // The field that a request is refused for, then a colon and the message.
  std::string refusal(Request request);

  void restart() { service_.reset(); }

  Options options;
  std::filesystem::path folder;

 private:
  std::mutex mutex_;
  std::vector<Sampling> samplings_;
  std::unique_ptr<Service> service_;
};

}  // namespace quire::serving
