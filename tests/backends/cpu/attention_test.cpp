// Long contexts, unusual heads and page sizes, and a cache full of NaN.

#include "backends/cpu/attention.h"

#include <cstring>
#include <numeric>

#include "backends/cpu/kernel_sets.h"

namespace quire::test {
namespace {

struct Arrangement {
  int threads;
  int page_size;
  int chunk;
};

// One sequence through one layer.
class Sequence {
 public:
  Sequence(int length, int group_size, CacheSpec spec)
      : length_(length),
        heads_(group_size * spec.heads),
        spec_(spec),
        qkv_(TestMatrix::filled(length, (heads_ + 2 * spec.heads) * spec.head_dim, random_)) {}

  TestMatrix run(const cpu::Kernels& kernels, Arrangement arrangement) {
    cpu::Processor processor(kernels, arrangement.threads);
    cpu::AttentionRunner runner(processor);
    std::vector<PageId> pages;  // Backwards, so that neighbours in memory are not neighbours.
    for (int page = ceil_div(length_, arrangement.page_size); page-- > 0;) {
      pages.push_back(PageId{page});
    }
    const cpu::Row row{.pages = pages};
    cpu::Cache cache({&spec_, 1}, kernels.dtype, arrangement.page_size);
    cache.allocate(static_cast<int>(pages.size()));
    fill_with_nan(cache, row, kernels.dtype);

    TestMatrix out(length_, heads_ * spec_.head_dim);
    for (int position = 0; position < length_; position += arrangement.chunk) {
      const int length = std::min(arrangement.chunk, length_ - position);
      // A page that has left the window is no longer the row's.
      const int first = first_visible(position, spec_.window);
      std::fill_n(pages.begin(), first / arrangement.page_size, PageId{-1});
      cpu::Batch batch{.sequences = {{&row, 0, position, length}}};
      for (int i = 0; i < length; ++i) batch.tokens.emplace_back().position = position + i;
      runner.run({.qkv = qkv_.from(position),
                  .heads = heads_,
                  .cache = &cache,
                  .spec = spec_,
                  .scale = kScale,
                  .out = out.from(position)},
                 batch);
    }
    return out;
  }

  std::vector<double> expected(int position, int head) {
    const int key_head = heads_ + head / (heads_ / spec_.heads);
    const std::span<float> query = head_at(position, head);
    std::vector<double> result(spec_.head_dim);
    double total = 0;
    for (int seen = first_visible(position, spec_.window); seen <= position; ++seen) {
      const double weight =
          std::exp(kScale * std::inner_product(query.begin(), query.end(),
                                               head_at(seen, key_head).begin(), 0.));
      const std::span<float> value = head_at(seen, key_head + spec_.heads);
      for (size_t i = 0; i < result.size(); ++i) result[i] += weight * value[i];
      total += weight;
    }
    for (double& value : result) value /= total;
    return result;
  }

  void spoil(int position) { std::ranges::fill(qkv_[position], NAN); }

 private:
  static constexpr float kScale = 2;  // Sharp enough that a wrong key shows.

  std::span<float> head_at(int position, size_t head) {
    return qkv_[position].subspan(head * spec_.head_dim, spec_.head_dim);
  }

  void fill_with_nan(const cpu::Cache& cache, const cpu::Row& row, DType dtype) const {
    for (int head = 0; head < spec_.heads; ++head) {
      for (int position = 0; position < length_; position += cpu::kStrip) {
        std::memset(cache.strip(CacheId{0}, head, row, position), 0xff,
                    2 * size_of(dtype) * cpu::kStrip * spec_.head_dim);
      }
    }
  }

  Random random_{3};
  int length_;
  int heads_;
  CacheSpec spec_;
  TestMatrix qkv_;
};

class CpuAttention : public testing::TestWithParam<KernelSet> {
 protected:
  static void check(int length, int group_size, CacheSpec spec, Arrangement arrangement) {
    // The inputs are exact. Only a dot instruction rounds anything to 16 bits: the weights.
    const double tolerance = GetParam().kernels.operand_size == 2 ? 0x1p-8 : 2e-6;
    Sequence sequence(length, group_size, spec);
    TestMatrix out = sequence.run(GetParam().kernels, arrangement);
    for (int position = length - 1; position >= 0; position -= 1 + position / 64) {
      for (int head = 0; head < group_size * spec.heads; ++head) {
        const std::vector<double> expected = sequence.expected(position, head);
        for (int i = 0; i < spec.head_dim; ++i) {
          ASSERT_NEAR(out[position][head * spec.head_dim + i], expected[i], tolerance)
              << "position " << position << ", head " << head << " of size " << spec.head_dim;
        }
      }
    }
  }
};

TEST_P(CpuAttention, AnyEvenHeadSize) {
  for (const int head_dim : {2, 6, 30, 34, 80, 130, 256}) {
    check(37, 2, {2, head_dim}, {.threads = 2, .page_size = 16, .chunk = 1 + head_dim % 7});
  }
}

TEST_P(CpuAttention, AnyGroupSize) {
  for (const int size : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 101}) {
    check(19, size, {1, 10}, {.threads = 1, .page_size = 32, .chunk = 1});
    check(19, size, {1, 10}, {.threads = 3, .page_size = 16, .chunk = 19});
  }
}

TEST_P(CpuAttention, SeveralBlocks) {
  check(801, 3, {2, 22}, {.threads = 2, .page_size = 64, .chunk = 300});
}

TEST_P(CpuAttention, Windows) {
  for (const int window : {1, 15, 16, 17, 257}) {
    check(560, 1, {1, 6, window}, {.threads = 2, .page_size = 16, .chunk = 130});
    check(300, 2, {1, 6, window}, {.threads = 3, .page_size = 32, .chunk = 1});
  }
}

TEST_P(CpuAttention, ChunksPagesAndThreadsChangeNoBit) {
  constexpr int kLength = 601;
  for (const int window : {0, 300, 9}) {
    Sequence sequence(kLength, 3, {2, 22, window});
    TestMatrix whole = sequence.run(GetParam().kernels, {1, 16, kLength});
    for (const Arrangement arrangement :
         {Arrangement{1, 32, 1}, {3, 128, 1}, {2, 48, 7}, {64, 64, 255}, {2, 1024, 100}}) {
      TestMatrix out = sequence.run(GetParam().kernels, arrangement);
      for (int position = 0; position < kLength; ++position) {
        ASSERT_TRUE(std::ranges::equal(out[position], whole[position]))
            << position << " in chunks of " << arrangement.chunk << " under a window of " << window;
      }
    }
  }
}

TEST_P(CpuAttention, NanSpreadsOnlyToLaterTokens) {
  Sequence sequence(40, 1, {1, 8});
  TestMatrix clean = sequence.run(GetParam().kernels, {1, 16, 40});
  sequence.spoil(33);
  TestMatrix spoiled = sequence.run(GetParam().kernels, {1, 16, 40});
  for (int position = 0; position < 40; ++position) {
    EXPECT_EQ(std::ranges::equal(spoiled[position], clean[position]), position < 33) << position;
    EXPECT_EQ(std::isnan(spoiled[position][0]), position >= 33) << position;
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, CpuAttention, testing::ValuesIn(kernel_sets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quire::test
