#include "serving/stop_strings.h"

#include <algorithm>

#include <gtest/gtest.h>

#include "base/utf8.h"
#include "support/random.h"

namespace quire::serving {
namespace {

struct Cut {
  std::string text;
  std::optional<std::string> stop;
};

// The definition, at any cost: try every end in turn.
Cut cut_naively(const std::string& text, const std::vector<std::string>& stops, bool keep_stop,
                size_t earliest_end) {
  for (size_t end = earliest_end + 1; end <= text.size(); ++end) {
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop)) {
        return {text.substr(0, keep_stop ? end : end - stop.size()), stop};
      }
    }
  }
  return {text, std::nullopt};
}

// The alphabet is small, so that strings overlap, and two of its letters share their first byte.
std::string random_text(test::Random& random, int shortest, int longest) {
  std::string text;
  for (int left = random.between(shortest, longest); left > 0; --left) {
    text += random.pick({"a", "a", "b", "é", "è"});
  }
  return text;
}

TEST(StopScanner, AgreesWithANaiveSearchHoweverTheTextIsSplit) {
  for (int seed = 0; seed < 5000; ++seed) {
    test::Random random(seed);
    std::vector<std::string> stops(random.between(0, 3));
    for (std::string& stop : stops) stop = random_text(random, 1, 6);
    std::vector<std::string> pieces(random.between(0, 12));
    for (std::string& piece : pieces) piece = random_text(random, 0, 4);
    const bool keep_stop = random.chance(0.5);
    const int guarded_pieces = random.pick({0, 0, 3});

    std::string whole;
    size_t earliest_end = 0;
    StopScanner scanner(stops, keep_stop);
    Cut cut;
    for (int i = 0; i < std::ssize(pieces); ++i) {
      whole += pieces[i];
      if (i < guarded_pieces) earliest_end = whole.size();
      if (!cut.stop) cut.stop = scanner.push(pieces[i], i >= guarded_pieces, cut.text);
      ASSERT_TRUE(utf8::is_valid(cut.text)) << seed;
    }
    if (!cut.stop) scanner.flush(cut.text);

    const Cut expected = cut_naively(whole, stops, keep_stop, earliest_end);
    ASSERT_EQ(cut.text, expected.text) << seed;
    ASSERT_EQ(cut.stop, expected.stop) << seed;
  }
}

TEST(StopScanner, HoldsBackOnlyWhatCouldBeginAStop) {
  StopScanner scanner({"<end of turn>"}, false);
  std::string out;
  scanner.push("a <b <en", true, out);
  EXPECT_EQ(out, "a <b ");
  scanner.push("ough", true, out);
  EXPECT_EQ(out, "a <b <enough");
}

}  // namespace
}  // namespace quire::serving
