#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "engine/scheduler_config.h"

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
// or never filled is noticed at once. Steps run only when collected, as late as a device may.
class CheckingDevice final : public Executable {
 public:
  explicit CheckingDevice(const engine::SchedulerConfig& config)
      : limits_(config.limits),
        layout_(config.layout),
        rows_(limits_.rows),
        adapters_(config.adapter_slots),
        slots_(static_cast<size_t>(config.pages) * limits_.page_size) {}

  CacheLayout cache_layout() const override { return layout_; }
  size_t page_bytes() const override { return 1; }
  size_t cache_budget(double /*share*/) const override { return 0; }
  void allocate_cache(int /*pages*/) override {}

  // At once, so a step in flight that still needs the slot goes wrong.
  void load_adapter(int slot, const Adapter& adapter) override {
    adapters_.at(slot) = adapter.serial;
  }

  void launch(const Step& step) override {
    require(std::ssize(queue_) < kMaxStepsInFlight, "too many steps in flight");
    require(queue_.empty() || queue_.back().masks == 0, "a launch before the last step's masks");
    check_limits(step);
    queue_.push_back(step);
  }

  // The toy vocabulary fits one word. A mask becomes bans, and the step is then complete.
  void supply_masks(const MaskWriter& write) override {
    require(queue_.size() == 1 && queue_[0].masks > 0, "masks at the wrong time");
    Step& step = queue_[0];
    std::vector<uint32_t> masks(std::exchange(step.masks, 0));
    write(masks);
    for (Span& span : step.spans) {
      if (span.mask == Span::kNoMask) continue;
      const auto own = span.biases.of(step.biases);
      std::vector<TokenBias> bans(own.begin(), own.end());
      for (int id = 0; id < ToyModel::kVocabulary; ++id) {
        if (!allows(&masks.at(span.mask), TokenId{id})) bans.push_back({TokenId{id}});
      }
      span.biases = {static_cast<int32_t>(step.biases.size()), static_cast<int32_t>(bans.size())};
      step.biases.insert(step.biases.end(), bans.begin(), bans.end());
    }
  }

  StepResult collect() override {
    const Step step = queue_.at(0);
    queue_.pop_front();
    require(step.masks == 0, "a step collected without its masks");
    for (const RowSetup& setup : step.setups) {
      const auto tokens = setup.tokens.of(step.tokens);
      rows_.at(raw(setup.row)) = {{tokens.begin(), tokens.end()}, setup.sampling};
    }
    for (const PageGrant& grant : step.grants)
      rows_.at(raw(grant.row)).pages[{grant.table, grant.index}] = grant.page;

    for (const Span& span : step.spans)
      rows_[raw(span.row)].adapter =
          span.adapter == Span::kNoAdapter ? 0 : adapters_.at(span.adapter);

    std::set<const uint64_t*> written;
    StepResult result;
    advance_states(step, written);
    for (const Span& span : step.spans) {
      if (span.length > 1) store(span, written);
    }
    for (const Span& span : step.spans) check_reads(span, span.position);
    for (const Span& span : step.spans) {
      if (span.length == 1) store(span, written);
    }
    for (const Span& span : step.spans) {
      check_reads(span, span.position + span.length);
      emit(span, step, result);
    }
    return result;
  }

 private:
  struct Row {
    std::vector<TokenId> tokens;
    Sampling sampling;
    std::map<std::pair<int, int>, PageId> pages;
    uint64_t adapter = 0;  // Its serial starts the hash of a prefix.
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

  uint64_t& slot(RowId row, int table, int position) {
    const PageId page = rows_[raw(row)].pages.at({table, position / limits_.page_size});
    return slots_.at(raw(page) * limits_.page_size + position % limits_.page_size);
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
      each_part(span, span.state.to, span.position + span.length,
                [&](uint64_t& place, uint64_t content) {
                  require(written.insert(&place).second, "two spans write one bank");
                  place = content;
                });
    }
    for (const Span& span : step.spans) {
      if (span.state.from != span.state.to) check(span);
    }
  }

  void emit(const Span& span, const Step& step, StepResult& result) {
    Row& row = rows_[raw(span.row)];
    const int end = span.position + span.length;
    for (int p = end - span.outputs; p < end; ++p) {
      const uint64_t prefix = prefix_of(span.row, p + 1);
      if (span.draws && p == end - 1) {
        if (span.mask != Span::kNoMask && std::ssize(row.tokens) == end + 1)
          row.tokens.pop_back();  // Postponed.
        require(std::ssize(row.tokens) == end, "a draw in mid-sequence");
        row.tokens.push_back(
            ToyModel::draw(prefix, row.sampling.seed, span.biases.of(step.biases)));
      }
      result.outputs.push_back({row.tokens.at(p + 1), ToyModel::logprob(prefix)});
    }
  }

  StepLimits limits_;
  CacheLayout layout_;
  std::vector<Row> rows_;
  std::vector<uint64_t> adapters_;
  std::vector<uint64_t> slots_;
  std::deque<Step> queue_;
};

}  // namespace quire::test
