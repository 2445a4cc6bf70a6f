#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "engine/scheduler_config.h"
#include "support/random.h"

namespace quire::test {

// A toy model whose every output depends on the whole prefix.
struct ToyModel {
  static constexpr int kVocabulary = 6;

  static uint64_t extend(uint64_t prefix, TokenId token) { return scramble(prefix + raw(token)); }
  static float logprob(uint64_t prefix) { return -static_cast<float>(prefix % 1000); }

  static TokenId draw(uint64_t prefix, uint64_t seed, std::span<const TokenBias> banned) {
    auto token = static_cast<int>(scramble(prefix + seed) % kVocabulary);
    const auto is_banned = [&](TokenBias bias) { return raw(bias.token) == token; };
    for (int tries = 0; tries < kVocabulary && std::ranges::any_of(banned, is_banned); ++tries)
      token = (token + 1) % kVocabulary;
    return TokenId{token};
  }
};

// Runs the toy model on a paged cache, and throws if a step breaks any promise in step.h. A slot
// holds the hash of the prefix that wrote it, so a page that is shared wrongly, evicted too early
// or never filled is noticed at once. Steps run only when collected, as late as a device may. Most
// of its drafts are right, and it runs all that a span asks for, as a GPU does.
class CheckingDevice final : public Executable {
 public:
  explicit CheckingDevice(const engine::SchedulerConfig& config)
      : limits_(config.limits),
        layout_(config.layout),
        speculation_(config.speculation),
        rows_(limits_.rows),
        adapters_(config.adapter_slots),
        slots_(static_cast<size_t>(config.pages) * limits_.page_size),
        draft_slots_(slots_.size()),
        host_(static_cast<size_t>(config.host_pages) * page_bytes()),
        stages_(config.stages) {}

  CacheLayout cache_layout() const override { return layout_; }
  size_t page_bytes() const override { return 2 * sizeof(uint64_t) * limits_.page_size; }
  size_t cache_budget(double /*share*/) const override { return 0; }
  void allocate_cache(int /*pages*/) override {}

  // At once, so a step in flight that still needs the slot goes wrong.
  void load_adapter(int slot, const Adapter& adapter) override {
    adapters_.at(slot) = adapter.serial;
  }

  void launch(const Step& step) override {
    require(std::ssize(queue_) + std::ssize(results_) < std::max(stages_, kMaxStepsInFlight),
            "too many steps in flight");
    require(queue_.empty() || queue_.back().masks == 0, "a launch before the last step's masks");
    check_limits(step);
    queue_.push_back(step);
  }

  // The toy vocabulary fits one word.
  void supply_masks(const MaskWriter& write) override {
    require((stages_ > 1 || queue_.size() + results_.size() == 1) && queue_.back().masks > 0,
            "masks at the wrong time");
    while (queue_.size() > 1) results_.push_back(run_oldest());
    masks_.resize(std::exchange(queue_[0].masks, 0));
    write(masks_);
  }

  StepResult collect() override {
    if (results_.empty()) return run_oldest();
    StepResult result = std::move(results_.front());
    results_.pop_front();
    return result;
  }

  void copy_pages(PageCopies copies, CopyListener done) override {
    require(queue_.empty() || queue_.back().masks == 0, "a copy before the last step's masks");
    copies_.push_back({std::move(copies), std::move(done), steps_run_ + queue_.size()});
  }

  // The test chooses when, so that later steps may run before it or after. False if there is none.
  bool make_oldest_copy() {
    if (copies_.empty()) return false;
    const auto [copies, done, steps_before] = std::move(copies_.front());
    copies_.pop_front();
    while (steps_run_ < steps_before) results_.push_back(run_oldest());
    for (const auto [page, host] : copies.saves)
      read_page(page, &host_.at(raw(host) * page_bytes()));
    for (const auto [page, host] : copies.loads)
      write_page(page, &host_.at(raw(host) * page_bytes()));
    for (size_t i = 0; i < copies.exports.size(); ++i)
      read_page(copies.exports[i], &copies.exported[i * page_bytes()]);
    for (size_t i = 0; i < copies.imports.size(); ++i)
      write_page(copies.imports[i], &copies.imported[i * page_bytes()]);
    done(std::nullopt);
    return true;
  }

 private:
  struct Copy {
    PageCopies copies;
    CopyListener done;
    size_t steps_before;
  };

  void read_page(PageId page, std::byte* out) const {
    const size_t first = size_t{1} * raw(page) * limits_.page_size;
    std::memcpy(out, &slots_.at(first), page_bytes() / 2);
    std::memcpy(out + page_bytes() / 2, &draft_slots_.at(first), page_bytes() / 2);
  }

  void write_page(PageId page, const std::byte* in) {
    const size_t first = size_t{1} * raw(page) * limits_.page_size;
    std::memcpy(&slots_.at(first), in, page_bytes() / 2);
    std::memcpy(&draft_slots_.at(first), in + page_bytes() / 2, page_bytes() / 2);
  }

  // The first stage of a pipeline knows only the tokens that the host tells it.
  void check_relays(const Step& step) {
    for (const Relay& relay : step.relays) {
      std::vector<TokenId>& told = rows_.at(raw(relay.row)).told;
      told.resize(std::max<size_t>(told.size(), relay.position + 1), kNoToken);
      told[relay.position] = relay.token;
    }
    for (const Span& span : step.spans) {
      const Row& row = rows_[raw(span.row)];
      for (int p = span.position; p < span.end(); ++p)
        require(row.told.at(p) == row.tokens.at(p), "a token that the first stage lacks");
    }
  }

  StepResult run_oldest() {
    Step step = queue_.at(0);
    queue_.pop_front();
    ++steps_run_;
    require(step.masks == 0, "a step collected without its masks");
    for (const RowSetup& setup : step.setups) {
      const auto tokens = setup.tokens.of(step.tokens);
      rows_.at(raw(setup.row)) = {{tokens.begin(), tokens.end()}, setup.sampling};
    }
    for (const PageGrant& grant : step.grants)
      rows_.at(raw(grant.row)).pages[{grant.table, grant.index}] = grant.page;
    if (stages_ > 1) check_relays(step);

    StepResult result;
    for (Span& span : step.spans) {
      rows_[raw(span.row)].adapter =
          span.adapter == Span::kNoAdapter ? 0 : adapters_.at(span.adapter);
      settle(span);
      emit(span, step, result);
    }

    std::set<const uint64_t*> written;
    advance_states(step, written);
    const auto is_prompt = [](const Span& span) { return span.length > 1 + span.ahead.drafts; };
    for (const Span& span : step.spans) {
      if (is_prompt(span)) store(span, written);
    }
    for (const Span& span : step.spans) check_reads(span, span.position);
    for (const Span& span : step.spans) {
      if (!is_prompt(span)) store(span, written);
    }
    for (const Span& span : step.spans) check_reads(span, span.end());
    propose(step, result);
    return result;
  }

  struct Row {
    std::vector<TokenId> tokens;
    Sampling sampling;
    std::map<std::pair<int, int>, PageId> pages;
    uint64_t adapter = 0;                          // Its serial starts the hash of a prefix.
    int length = static_cast<int>(tokens.size());  // What follows is drafts, or left over.
    int proposed = 0;
    int rejected = 0;
    std::vector<TokenId> told = tokens;
  };

  static void require(bool condition, const char* fault) {
    if (!condition) throw Error("{}", fault);
  }

  void check_limits(const Step& step) const {
    std::set<RowId> rows;
    int tokens = 0;
    int outputs = 0;
    for (const Span& span : step.spans) {
      require(rows.insert(span.row).second, "two spans for a row");
      require(span.length > 0 && span.position + span.length <= limits_.context, "bad span");
      require(span.outputs <= span.length && (span.outputs > 0 || !span.draws), "bad outputs");
      tokens += span.length;
      require(span.ahead.drafts == 0 || tokens <= limits_.doubtful(), "drafts too far in");
      outputs += span.outputs;
    }
    require(tokens > 0 && tokens <= limits_.tokens && outputs <= limits_.outputs, "bad step size");
  }

  uint64_t prefix_of(RowId row, int length) const {
    uint64_t prefix = rows_[raw(row)].adapter << 32;
    for (int p = 0; p < length; ++p)
      prefix = ToyModel::extend(prefix, rows_[raw(row)].tokens.at(p));
    return prefix;
  }

  size_t place_of(RowId row, int table, int position) const {
    const PageId page = rows_[raw(row)].pages.at({table, position / limits_.page_size});
    return raw(page) * limits_.page_size + position % limits_.page_size;
  }

  uint64_t& slot(RowId row, int table, int position) {
    return slots_.at(place_of(row, table, position));
  }

  // Calls `visit(slot, content)` for the slots that a span needs, from `first` to `end`.
  template <typename Visit>
  void each_slot(const Span& span, int first, int end, Visit visit) {
    uint64_t prefix = prefix_of(span.row, 0);
    for (int p = 0; p < end; ++p) {
      prefix = ToyModel::extend(prefix, rows_[raw(span.row)].tokens.at(p));
      for (int table = 0; p >= first && table < std::ssize(layout_.windows); ++table) {
        if (p < first_visible(span.position, layout_.windows[table])) continue;
        visit(slot(span.row, table, p), prefix + table);
      }
    }
  }

  void store(const Span& span, std::set<const uint64_t*>& written) {
    each_slot(span, span.position, span.position + span.length,
              [&](uint64_t& place, uint64_t content) {
                require(written.insert(&place).second, "two spans write one slot");
                place = content;
              });
  }

  void check_reads(const Span& span, int end) {
    each_slot(span, 0, end, [](uint64_t held, uint64_t content) {
      require(held == content, "a slot holds another sequence's keys");
    });
  }

  // A state fills its pages. Spans run side by side, so none may read a bank that another writes.
  void advance_states(const Step& step, std::set<const uint64_t*>& written) {
    const auto each_part = [&](const Span& span, int bank, int length, auto visit) {
      for (int i = 0; i < layout_.state_pages * limits_.page_size; ++i) {
        visit(slot(span.row, layout_.bank_table(bank), i), ~prefix_of(span.row, length) + i);
      }
    };
    const auto check = [&](const Span& span) {
      if (span.position == 0) return;
      each_part(span, span.state.from, span.position, [](uint64_t held, uint64_t content) {
        require(held == content, "a bank holds another state");
      });
    };
    std::ranges::for_each(step.spans, check);
    for (const Span& span : step.spans) {
      require(
          span.ahead.drafts == 0 || layout_.state_pages == 0 || span.state.from != span.state.to,
          "drafts that cannot be undone");
      each_part(span, span.state.to, span.end() - rows_[raw(span.row)].rejected,
                [&](uint64_t& place, uint64_t content) {
                  require(written.insert(&place).second, "two spans write one bank");
                  place = content;
                });
    }
    for (const Span& span : step.spans) {
      if (span.state.from != span.state.to) check(span);
    }
  }

  void settle(Span& span) {
    Row& row = rows_[raw(span.row)];
    if (span.ahead.follows) {
      const int slack = span.position - (row.length - 1);
      require(slack >= 0 && slack == row.rejected, "a span that follows another from afar");
      span.position -= slack;
      span.ahead.reads.first -= slack;
    }
    const int first_draw = span.end() - span.ahead.drafts;
    if (span.mask != Span::kNoMask) row.length = std::min(row.length, first_draw);  // Postponed.
    require(!span.draws || row.length == first_draw, "a draw in mid-sequence");
    row.tokens.resize(std::max<size_t>(row.tokens.size(), span.end() + span.ahead.proposes + 1));
  }

  TokenId draw(const Span& span, const Step& step, int index, uint64_t prefix) const {
    const auto own = span.biases.of(step.biases);
    std::vector<TokenBias> bans(own.begin(), own.end());
    for (int id = 0; span.mask != Span::kNoMask && id < ToyModel::kVocabulary; ++id) {
      if (!allows(&masks_.at(span.mask + index), TokenId{id})) bans.push_back({TokenId{id}});
    }
    return ToyModel::draw(prefix, rows_[raw(span.row)].sampling.seed, bans);
  }

  void emit(const Span& span, const Step& step, StepResult& result) {
    Row& row = rows_[raw(span.row)];
    const int first_draw = span.end() + 1 - span.draw_count();
    for (int next = span.end() + 1 - span.outputs; next <= span.end(); ++next) {
      const uint64_t prefix = prefix_of(span.row, next);
      result.outputs.push_back(
          {next < first_draw ? row.tokens.at(next) : draw(span, step, next - first_draw, prefix),
           ToyModel::logprob(prefix)});
    }
    Round& round = result.rounds.emplace_back(Round{std::min(span.ahead.drafts, row.proposed)});
    const auto drawn = std::span(result.outputs).last(span.draw_count());
    while (round.accepted < round.verified &&
           drawn[round.accepted].token == row.tokens[first_draw + round.accepted])
      ++round.accepted;
    row.rejected = span.ahead.drafts - round.accepted;
    row.proposed = 0;
    if (!span.draws) return;
    row.length = first_draw + round.accepted + 1;
    row.tokens[row.length - 1] = drawn[round.accepted].token;
  }

  void guess(RowId id) {
    Row& row = rows_[raw(id)];
    const int position = row.length + row.proposed++;
    const uint64_t seed = random_.chance(0.8) ? row.sampling.seed : 99;
    row.tokens.at(position) = ToyModel::draw(prefix_of(id, position), seed, {});
  }

  // What a drafter keeps for a position has the token after it too, if it is a head.
  void run_pass(DraftPass& pass, int ahead) {
    const auto content = [&](RowId row, int position) {
      return prefix_of(row, position + 1 + ahead);
    };
    std::set<size_t> written;
    for (Span& span : pass.spans) {
      if (!pass.has_rejected) span.position -= rows_[raw(span.row)].rejected;
      require(span.position >= 0 && span.end() <= limits_.context, "a bad span for the drafter");
      for (int p = span.position; p < span.end(); ++p) {
        require(written.insert(place_of(span.row, 0, p)).second, "two drafters write one slot");
        draft_slots_.at(place_of(span.row, 0, p)) = content(span.row, p);
      }
    }
    require(std::ssize(written) <= limits_.tokens, "too long a pass");
    for (const Span& span : pass.spans) {
      const Row& row = rows_[raw(span.row)];
      const int end = span.end() - (pass.has_rejected ? row.rejected : 0);
      for (int p = 0; p < end; ++p)
        require(draft_slots_[place_of(span.row, 0, p)] == content(span.row, p),
                "a gap in the drafter's cache");
      if (span.outputs == 0) continue;
      require(end + ahead == row.length + row.proposed, "a draft for the wrong place");
      guess(span.row);
    }
  }

  void propose(const Step& step, StepResult& result) {
    using enum engine::SpeculationConfig::Proposer;
    if (speculation_.proposer == lookup) {
      for (const Span& span : step.spans) {
        for (int i = 0; i < span.ahead.proposes && random_.chance(0.9); ++i) guess(span.row);
      }
    } else {
      Drafter drafter;
      if (speculation_.proposer == head) drafter.head.emplace();
      for (DraftPass& pass : plan_passes(drafter, step.spans)) run_pass(pass, drafter.head ? 1 : 0);
    }
    for (size_t i = 0; i < step.spans.size(); ++i) {
      const Row& row = rows_[raw(step.spans[i].row)];
      result.rounds[i].proposal =
          append(result.proposals, std::span(row.tokens).subspan(row.length, row.proposed));
    }
  }

  StepLimits limits_;
  CacheLayout layout_;
  engine::SpeculationConfig speculation_;
  std::vector<Row> rows_;
  std::vector<uint64_t> adapters_;
  std::vector<uint64_t> slots_;
  std::vector<uint64_t> draft_slots_;
  std::vector<std::byte> host_;
  int stages_;
  std::vector<uint32_t> masks_;
  Random random_{1};
  std::deque<Step> queue_;
  std::deque<StepResult> results_;
  size_t steps_run_ = 0;
  std::deque<Copy> copies_;
};

}  // namespace quire::test
