#pragma once

// Drafts from text that has been seen before. All back ends follow these rules, in this order:
//  1. A match is a place whose last tokens are the row's last tokens: in the row itself, or in the
//     corpus if its index has the place.
//  2. Matches compete for kVoters seats by their position, and the highest Match::rank wins a seat.
//  3. Only the longest matches stay, or without voting the best alone.
//  4. Each draft is the token that most of them go on with, and among equals that of the highest
//     rank. Those that go on otherwise leave.

#include <algorithm>
#include <cstdint>

#include "base/ids.h"
#include "program/sampling.h"

namespace quire {

struct Lookup {
  static constexpr int kVoters = 32;
  static constexpr int kLongest = 1 << 10;

  int shortest = 1;
  int longest = 5;  // A longer match counts as this long.
  bool votes = false;
  float drafts_per_token = kLongest;  // Of the match.
  float least_share = 0;              // Of the votes, multiplied over the drafts so far.
  int corpus_tokens = 0;

  constexpr int most_drafts(int wanted, int match_length) const {
    return static_cast<int>(
        std::min(static_cast<float>(wanted), drafts_per_token * static_cast<float>(match_length)));
  }
};

struct Match {
  static constexpr int kPositionBits = 51;

  int length = 0;
  bool is_own = false;  // If not, it is in the corpus.
  int64_t end = 0;      // The position of the token that followed it.

  // The longer wins, then the row's own, then the later. 0 is no match.
  constexpr uint64_t rank() const {
    return (static_cast<uint64_t>(length) << 1 | (is_own ? 1 : 0)) << kPositionBits | end;
  }

  static constexpr Match of(uint64_t rank) {
    return {static_cast<int>(rank >> (kPositionBits + 1)), (rank >> kPositionBits & 1) != 0,
            static_cast<int64_t>(rank & ((uint64_t{1} << kPositionBits) - 1))};
  }
};

// The outputs of earlier requests, in a ring. Positions count all the tokens that it was ever
// given. For three lengths of context, a hash table has the latest positions that came after each.
struct Corpus {
  static constexpr int kOrders = 3;
  static constexpr int kWays = 16;
  static constexpr int kCandidates = kOrders * kWays;

  TokenId* ring = nullptr;
  uint64_t* index = nullptr;  // [bucket][way]. Later positions replace earlier ones.
  int capacity = 0;
  int64_t end = 0;

  static constexpr int buckets(int capacity) { return capacity / 4 + 1; }
  static constexpr int context_of(int order) { return 2 << order; }

  constexpr TokenId at(int64_t position) const {
    const bool is_kept = position >= 0 && position < end && end - position <= capacity;
    return is_kept ? ring[position % capacity] : kNoToken;
  }

  // `back(i)` is the i-th token before the place. Null if it has too few.
  template <typename Back>
  constexpr uint64_t* bucket(int order, const Back& back) const {
    uint64_t hash = order;
    for (int i = 1; i <= context_of(order); ++i) {
      if (back(i) == kNoToken) return nullptr;
      hash = scramble(hash + raw(back(i)));
    }
    return index + hash % buckets(capacity) * kWays;
  }

  // Where the index keeps a position, or null.
  constexpr uint64_t* entry(int order, int64_t position) const {
    uint64_t* ways = bucket(order, [&](int i) { return at(position - i); });
    return ways == nullptr || at(position) == kNoToken ? nullptr
                                                       : ways + scramble(position) % kWays;
  }
};

// One row's search.
struct Search {
  Lookup lookup;
  Corpus corpus;
  const TokenId* tokens;
  int length;

  constexpr TokenId back(int i) const { return i <= length ? tokens[length - i] : kNoToken; }

  constexpr Match match(bool is_own, int64_t end) const {
    const auto most = static_cast<int>(std::min<int64_t>(std::min(lookup.longest, length), end));
    int same = 0;
    while (same < most &&
           (is_own ? tokens[end - 1 - same] : corpus.at(end - 1 - same)) == back(same + 1))
      ++same;
    return same >= lookup.shortest ? Match{same, is_own, end} : Match{};
  }

  // `candidate` is below Corpus::kCandidates.
  constexpr Match match_in_corpus(int candidate) const {
    if (corpus.end == 0) return {};
    const uint64_t* ways = corpus.bucket(candidate / Corpus::kWays, [&](int i) { return back(i); });
    return ways == nullptr ? Match{}
                           : match(false, static_cast<int64_t>(ways[candidate % Corpus::kWays]));
  }

  // A match that runs into the row's end goes on with its own drafts.
  constexpr TokenId after(const Match& match, int count) const {
    return match.is_own ? tokens[match.end + count % (length - match.end)]
                        : corpus.at(match.end + count);
  }
};

}  // namespace quire
