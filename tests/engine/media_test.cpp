// Random requests with images and sources, under pressure on the cache and on the encoder's store.

#include <algorithm>
#include <deque>
#include <map>

#include <gtest/gtest.h>

#include "engine/checking_device.h"
#include "engine/scheduler.h"
#include "support/random.h"

namespace quire::engine {
namespace {

using test::Random;

std::shared_ptr<const MediaItem> item_of(int features, uint8_t content) {
  return seal({.inputs = std::vector(2 * features, std::byte{content}),
               .patches = std::vector<Patch>(2 * features),
               .sources = std::vector<int32_t>(features)});
}

uint64_t feature_of(const MediaItem& item, int index) {
  return scramble(FirstWord()(item.digest) + index);
}

// Follows steps in the order in which they run. A request's seed is its index.
class MediaChecker {
 public:
  explicit MediaChecker(const SchedulerConfig& config) : config_(config) {}

  std::vector<Media> requests;
  int encoded = 0;

  void run(const Step& step) {
    for (const RowSetup& setup : step.setups) rows_[setup.row] = {setup.sampling.seed};
    for (const PageGrant& grant : step.grants) {
      if (grant.table == 0) rows_[grant.row].pages[grant.index] = grant.page;
    }
    encode(step.encodings);
    for (const Span& span : step.spans) check_marks(step, span);
    for (const Span& span : step.spans) {
      for (int p = span.position; p < span.end() && !span.ahead.follows; ++p)
        slot(span.row, p) = media_before(span.row, p + 1);
    }
    for (const Span& span : step.spans) {
      const std::vector<Insert>& inserts = media_of(span.row).inserts;
      const int end = std::min(span.position, inserts.empty() ? 1 : inserts.back().end());
      for (int p = 0; p < end; ++p)
        ASSERT_EQ(slot(span.row, p), media_before(span.row, p + 1)) << "a page of other media";
    }
  }

 private:
  struct Row {
    uint64_t request;
    std::map<int, PageId> pages;
  };

  const Media& media_of(RowId row) const { return requests.at(rows_.at(row).request); }

  uint64_t& slot(RowId row, int position) {
    const int size = config_.limits.page_size;
    return slots_[{rows_.at(row).pages.at(position / size), position % size}];
  }

  uint64_t media_before(RowId row, int end) const {
    const Media& media = media_of(row);
    uint64_t hash = media.source ? feature_of(*media.source, 0) : 0;
    for (const Insert& insert : media.inserts) {
      if (insert.position < end) hash = scramble(hash + feature_of(*insert.item, insert.position));
    }
    return hash;
  }

  void encode(const std::vector<Encoding>& encodings) {
    int patches = 0;
    for (const auto& [item, pages] : encodings) {
      patches += item->patch_count();
      ++encoded;
      for (int i = 0; i < item->feature_count(); ++i) {
        const int row = config_.media.row_of(pages, i);
        ASSERT_LT(row, config_.media.pages * config_.media.page_rows);
        store_[row] = feature_of(*item, i);
      }
    }
    ASSERT_LE(std::ssize(encodings), config_.media.step.rows);
    ASSERT_TRUE(encodings.size() == 1 || patches <= config_.limits.tokens);
  }

  void check_marks(const Step& step, const Span& span) {
    const Media& media = media_of(span.row);
    if (media.source) {
      ASSERT_EQ(store_[raw(span.source) * config_.media.page_rows], feature_of(*media.source, 0));
    }
    for (int position = span.position; position < span.end(); ++position) {
      TokenMark expected;
      const TokenMark mark = span.mark(step.marks, position - span.position);
      for (const Insert& insert : media.inserts) {
        const int index = position - insert.position;
        if (position >= insert.end()) expected.shift.fill(insert.resume - insert.end());
        if (index < 0 || position >= insert.end()) continue;
        ASSERT_EQ(store_[mark.feature], feature_of(*insert.item, index));
        ASSERT_TRUE(!insert.is_whole || span.end() >= insert.end());
        const int first = insert.origin[0] - position;
        expected = {mark.feature,
                    {first, first + index / 2, first + index % 2},
                    0,
                    insert.is_whole ? insert.end() : 0};
      }
      ASSERT_EQ(mark.feature, expected.feature);
      ASSERT_EQ(mark.shift, expected.shift);
      ASSERT_EQ(mark.sees_until, expected.sees_until);
    }
  }

  SchedulerConfig config_;
  std::map<RowId, Row> rows_;
  std::map<int, uint64_t> store_;
  std::map<std::pair<PageId, int>, uint64_t> slots_;
};

enum class Style { inserts, whole_inserts, sources };

constexpr int kLargest = 9;

SchedulerConfig random_config(Style style, Random& random) {
  StepLimits limits{
      .rows = random.between(1, 6), .context = 60, .page_size = random.pick({1, 4, 16})};
  const int least = std::max(limits.rows, style == Style::whole_inserts ? kLargest : 1);
  limits.tokens = least + random.between(0, 40);
  limits.outputs = random.between(least, limits.tokens);
  const int page_rows = style == Style::sources ? kLargest : random.pick({1, 4});
  const int patches = std::max(2 * kLargest, limits.tokens);
  SchedulerConfig config{
      .limits = limits,
      .pages = static_cast<int>(pages_for_request({}, limits)) * random.pick({1, 2, 8}),
      .steps_in_flight = random.between(1, kMaxStepsInFlight),
      .policy = random.pick({Policy::first_come, Policy::priority}),
      .prefix_caching = random.chance(0.7),
      .max_chunk = random.pick({0, 0, 3}),
      .media = {.step = {.rows = random.pick({1, 8}), .tokens = patches, .outputs = patches / 2},
                .pages = ceil_div(kLargest, page_rows) * random.pick({1, 1, 2, 20}),
                .page_rows = page_rows}};
  if (random.chance(0.2)) {
    config.steps_in_flight = config.stages = 3;
  } else if (random.chance(0.3)) {
    config.speculation.drafts = 3;
  }
  return config;
}

// All prompts have the same tokens, and there are few items, so that only their keys part them.
Request random_request(Style style, Random& random, uint64_t index) {
  Request request{.id = RequestId{index},
                  .prompt = std::vector(random.between(1, 40), TokenId{1}),
                  .sampling = {.seed = index,
                               .prompt_logprobs = random.chance(0.2) ? 0 : Sampling::kNoLogprobs},
                  .max_tokens = random.between(1, 20),
                  .priority = random.between(0, 2)};
  const auto any_item = [&] {
    return item_of(random.pick({1, 4, kLargest}), random.pick<uint8_t>({0, 1}));
  };
  if (style == Style::sources) request.media.source = any_item();
  for (int position = 0, shift = 0; style != Style::sources && random.chance(0.8);) {
    position += random.pick({0, 0, 3});
    const int start = position + shift;
    const Insert insert{
        any_item(), position, style == Style::whole_inserts, 2, {start, start, start}, start + 2};
    if (insert.end() > std::ssize(request.prompt)) break;
    request.media.inserts.push_back(insert);
    position = insert.end();
    shift = insert.resume - position;
  }
  return request;
}

Statistics simulate(Style style, uint64_t seed) {
  Random random(seed);
  const SchedulerConfig config = random_config(style, random);
  Scheduler scheduler(config);
  test::CheckingDevice device(config);
  MediaChecker checker(config);
  for (int turn = 0; (turn < 100 || !scheduler.idle()) && !testing::Test::HasFailure(); ++turn) {
    while (turn < 100 && random.chance(0.2)) {
      Request request = random_request(style, random, checker.requests.size());
      checker.requests.push_back(request.media);
      scheduler.add(std::move(request));
    }
    if (turn < 100 && random.chance(0.05)) scheduler.abort(RequestId{checker.requests.size() - 1});
    while (const std::optional<Step> step = scheduler.plan()) {
      checker.run(*step);
      device.launch(*step);
    }
    if (scheduler.steps_in_flight() > 0) {
      scheduler.commit(device.collect());
    } else if (!scheduler.idle()) {
      ADD_FAILURE() << "requests are open, but nothing can run";
    }
  }
  const Statistics end = scheduler.statistics();
  EXPECT_EQ(end.cache_usage, 0);
  EXPECT_EQ(end.feature_queries - end.feature_hits, checker.encoded);
  return end;
}

TEST(MediaProperty, EverySpanReadsItsOwnFeaturesAndPages) {
  constexpr uint64_t kRuns = 200;
  for (const Style style : {Style::inserts, Style::whole_inserts, Style::sources}) {
    Statistics all;
    for (uint64_t seed = 0; seed < kRuns && !HasFailure(); ++seed) {
      SCOPED_TRACE(testing::Message() << "style " << static_cast<int>(style) << ", seed " << seed);
      const Statistics end = simulate(style, seed);
      all.preemptions += end.preemptions;
      all.prefix_hits += end.prefix_hits;
      all.feature_hits += end.feature_hits;
    }
    // The runs did reach the hard cases.
    EXPECT_GT(all.preemptions, kRuns / 10);
    EXPECT_GT(all.prefix_hits, kRuns);
    EXPECT_GT(all.feature_hits, kRuns);
  }
}

}  // namespace
}  // namespace quire::engine
