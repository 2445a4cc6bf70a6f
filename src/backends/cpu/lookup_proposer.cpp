// The rules of program/lookup.h.

#include <algorithm>
#include <functional>
#include <vector>

#include "backends/cpu/proposer.h"

namespace quire::cpu {
namespace {

// The best first.
std::vector<Match> find_voters(const Search& search) {
  std::vector<uint64_t> seats(Lookup::kVoters);
  const auto offer = [&](const Match& match) {
    uint64_t& seat = seats[match.end % Lookup::kVoters];
    seat = std::max(seat, match.rank());
  };
  const TokenId last = search.back(1);
  for (int end = 1; end < search.length; ++end) {
    if (search.tokens[end - 1] == last) offer(search.match(true, end));
  }
  for (int i = 0; i < Corpus::kCandidates; ++i) offer(search.match_in_corpus(i));

  std::ranges::sort(seats, std::greater());
  std::vector<Match> voters;
  for (const uint64_t rank : std::span(seats).first(search.lookup.votes ? seats.size() : 1)) {
    if (rank > 0 && Match::of(rank).length == Match::of(seats[0]).length)
      voters.push_back(Match::of(rank));
  }
  return voters;
}

// Returns how many of `drafts` it has filled.
int look_up(const Search& search, std::span<TokenId> drafts) {
  std::vector<Match> voters = find_voters(search);
  if (voters.empty()) return 0;
  const int most = search.lookup.most_drafts(static_cast<int>(drafts.size()), voters[0].length);
  float share = 1;
  for (int count = 0; count < most; ++count) {
    const auto vote_of = [&](const Match& voter) { return search.after(voter, count); };
    std::erase_if(voters, [&](const Match& voter) { return vote_of(voter) == kNoToken; });
    if (voters.empty()) return count;
    const auto support = [&](const Match& voter) {
      return std::ranges::count(voters, vote_of(voter), vote_of);
    };
    const Match winner = *std::ranges::max_element(voters, {}, support);
    share *= static_cast<float>(support(winner)) / static_cast<float>(voters.size());
    if (share < search.lookup.least_share) return count;
    drafts[count] = vote_of(winner);
    std::erase_if(voters, [&](const Match& voter) { return vote_of(voter) != drafts[count]; });
  }
  return most;
}

class LookupProposer final : public Proposer {
 public:
  LookupProposer(const Lookup& lookup, Rows& rows, ThreadPool& pool)
      : lookup_(lookup),
        rows_(rows),
        pool_(pool),
        ring_(lookup.corpus_tokens),
        index_(size_t{Corpus::kWays} * Corpus::buckets(lookup.corpus_tokens)),
        corpus_{ring_.data(), index_.data(), lookup.corpus_tokens} {}

  void remember(std::span<const TokenId> answers) override {
    for (const TokenId token : answers) ring_[corpus_.end++ % corpus_.capacity] = token;
    for (int64_t position = corpus_.end - std::ssize(answers); position < corpus_.end; ++position) {
      for (int order = 0; order < Corpus::kOrders; ++order) {
        if (uint64_t* entry = corpus_.entry(order, position)) *entry = position;
      }
    }
  }

  void propose(std::span<const Span> spans) override {
    pool_.for_each(static_cast<int>(spans.size()), [&](int index, int) {
      const int wanted = spans[index].ahead.proposes;
      if (wanted == 0) return;
      Row& row = rows_.at(spans[index].row);
      row.proposed = look_up({lookup_, corpus_, row.tokens.data(), row.last + 1},
                             row.tokens.subspan(row.last + 1, wanted));
    });
  }

 private:
  Lookup lookup_;
  Rows& rows_;
  ThreadPool& pool_;
  std::vector<TokenId> ring_;
  std::vector<uint64_t> index_;
  Corpus corpus_;
};

}  // namespace

std::unique_ptr<Proposer> make_lookup_proposer(const Lookup& lookup, Rows& rows, ThreadPool& pool) {
  return std::make_unique<LookupProposer>(lookup, rows, pool);
}

}  // namespace quire::cpu
