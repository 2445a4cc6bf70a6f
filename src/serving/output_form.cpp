#include "serving/output_form.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace quire::serving {

using text::grammar::TokenSet;
using Phase = ReasoningTracker::Phase;

OutputForm::OutputForm(std::shared_ptr<const Plan> plan) : plan_(std::move(plan)), allowed_(0) {
  if (plan_->reasoning) now_.tracker = ReasoningTracker(*plan_->reasoning, plan_->other_markers);
}

void OutputForm::restrict(std::span<uint32_t> mask) {
  // These wait until now, as most of a request's choices may queue for long.
  if (allowed_.words().empty()) allowed_ = TokenSet(plan_->vocab_size);
  if (plan_->grammar && !matcher_) matcher_.emplace(plan_->grammar);

  allowed_.clear();
  if (forces_end()) {
    allowed_.insert(plan_->end_marker.at(now_.forced_tokens));
  } else if (!now_.tracker.owed().empty()) {
    allow_start_of(now_.tracker.owed());
  } else if (!matcher_) {
    return;
  } else if (const auto openings = now_.tracker.openings(); !openings.empty()) {
    for (const std::string_view rest : openings) allow_start_of(rest);
  } else if (now_.tracker.phase() == Phase::reasoning) {
    allow_reasoning(mask);
  } else {
    if (!now_.left_grammar) allow_answer(mask);
    if (const auto token = next_of_start_marker()) allowed_.insert(*token);
  }
  allowed_.restrict(mask);
}

void OutputForm::accept(TokenId token) {
  const Phase before = now_.tracker.phase();
  const bool in_header = !now_.tracker.openings().empty();
  const bool spells_start = next_of_start_marker() == token;
  if (forces_end()) ++now_.forced_tokens;
  if (spells_start) ++now_.start_tokens;
  ++now_.tokens;
  now_.tracker.push(plan_->tokenizer->bytes(token));
  if (!matcher_ || before == Phase::reasoning || in_header) return;

  if (now_.tracker.phase() == Phase::reasoning) {
    matcher_->reset();
    now_.left_grammar = false;
  } else if (spells_start) {
    now_.left_grammar = now_.left_grammar || !matcher_->accept(token);
  } else {
    follow_grammar(token);
  }
}

void OutputForm::mark() {
  marked_ = now_;
  if (matcher_) matcher_->mark();
}

void OutputForm::rewind() {
  now_ = marked_;
  if (matcher_) matcher_->rewind();
}

// Not where the model has ended the reasoning by itself, and only owes the rest of the marker.
bool OutputForm::forces_end() const {
  return now_.tracker.is_over_budget() && (now_.forced_tokens > 0 || now_.tracker.owed().empty());
}

void OutputForm::allow_start_of(std::string_view text) {
  for (int id = 0; id < plan_->vocab_size; ++id) {
    const std::string_view bytes = plan_->tokenizer->bytes(TokenId{id});
    if (!bytes.empty() && text.starts_with(bytes)) allowed_.insert(TokenId{id});
  }
}

// The only way out is an end marker. A stop would leave the structure unwritten, and a token that
// ran on past the marker would begin the answer unchecked.
void OutputForm::allow_reasoning(std::span<const uint32_t> mask) {
  allowed_ = TokenSet::all(plan_->vocab_size);
  for (const TokenId stop : plan_->stop_tokens) {
    const bool in_marker = std::ranges::count(plan_->end_marker, stop) != 0;
    if (!in_marker || std::cmp_less(now_.tokens, plan_->min_tokens)) allowed_.erase(stop);
  }
  if (plan_->barred_marker.size() == 1) allowed_.erase(plan_->barred_marker.front());
  if (!allowed_.meets(mask)) {
    for (const TokenId stop : plan_->stop_tokens) allowed_.insert(stop);
  }
  if (!now_.tracker.is_within_marker()) return;
  for (int id = 0; id < plan_->vocab_size; ++id) {
    if (now_.tracker.refuses(plan_->tokenizer->bytes(TokenId{id}))) allowed_.erase(TokenId{id});
  }
}

void OutputForm::allow_answer(std::span<const uint32_t> mask) {
  if (!now_.ended) matcher_->next_tokens(allowed_);
  std::vector<TokenId> stops_in_grammar;
  for (const TokenId stop : plan_->stop_tokens) {
    if (allowed_.has(stop)) stops_in_grammar.push_back(stop);
    allowed_.erase(stop);
  }
  const bool can_go_on = allowed_.meets(mask);
  if (matcher_->is_complete()) {
    if (can_go_on && std::cmp_less(now_.tokens, plan_->min_tokens)) return;
    for (const TokenId stop : plan_->stop_tokens) allowed_.insert(stop);
  } else if (!can_go_on) {
    for (const TokenId stop : stops_in_grammar) allowed_.insert(stop);
  }
}

void OutputForm::follow_grammar(TokenId token) {
  if (matcher_->is_complete() && std::ranges::count(plan_->stop_tokens, token) != 0) {
    now_.ended = true;
  } else if (!matcher_->accept(token)) {
    throw Error("Token {} does not fit the grammar.", raw(token));
  }
}

std::optional<TokenId> OutputForm::next_of_start_marker() const {
  const bool on_the_way = now_.tracker.phase() == Phase::undecided &&
                          now_.start_tokens == now_.tokens &&
                          now_.tokens < plan_->start_marker.size();
  return on_the_way ? std::optional(plan_->start_marker[now_.tokens]) : std::nullopt;
}

}  // namespace quire::serving
