#include "serving/capacity.h"

#include <gtest/gtest.h>

namespace quire::serving {
namespace {

constexpr size_t kMiB = 1 << 20;

// A source takes 1 MiB in fp16.
models::Model listener() {
  models::Model model{.items = {.patches = 1024, .features = 512}};
  model.program.ops.emplace_back(op::CrossAttention{});
  model.program.encoder =
      std::make_shared<const Program>(Program{.values = {{ValueSpec::Rows::outputs, 1024}}});
  return model;
}

int sources(const EngineOptions& options, size_t free_bytes,
            const models::Model& model = listener()) {
  const DeviceInfo device{.memory_bytes = 1000 * kMiB, .free_bytes = free_bytes};
  const StepLimits limits{.rows = 300, .tokens = 300, .context = 448};
  return choose_media_limits(options, device, model, limits, DType::f16).pages;
}

TEST(Capacity, SourcesTakeHalfOfWhatIsAllowedAndFree) {
  EngineOptions options;
  options.memory_share = 1;
  EXPECT_EQ(sources(options, 1000 * kMiB), 300);
  EXPECT_EQ(sources(options, 100 * kMiB), 50);
  EXPECT_EQ(sources(options, 0), 1);
  options.memory_share = 0.25;
  EXPECT_EQ(sources(options, 1000 * kMiB), 125);
  options.cache_bytes = 20 * kMiB;
  EXPECT_EQ(sources(options, 1000 * kMiB), 10);
}

TEST(Capacity, WeightsComeBeforeSources) {
  models::Model model = listener();
  model.program.weights.push_back({"of 60 MiB", WeightSpec::Role::matrix, 30 * 1024, 1024});
  EXPECT_EQ(sources({}, 100 * kMiB, model), 20);
  EXPECT_EQ(sources({}, 50 * kMiB, model), 1);
}

}  // namespace
}  // namespace quire::serving
