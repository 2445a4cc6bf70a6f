#include "serving/output_form.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace quire::serving {

using text::grammar::TokenSet;
using Phase = ReasoningTracker::Phase;

OutputForm::OutputForm(std::shared_ptr<const Plan> plan) : plan_(std::move(plan)), allowed_(0) {
  if (plan_->reasoning) tracker_ = ReasoningTracker(*plan_->reasoning, plan_->other_markers);
}

void OutputForm::restrict(std::span<uint32_t> mask) {
  // These wait until now, as most of a request's choices may queue for long.
  if (allowed_.words().empty()) allowed_ = TokenSet(plan_->vocab_size);
  if (plan_->grammar && !matcher_) matcher_.emplace(plan_->grammar);

  allowed_.clear();
  if (forces_end()) {
    allowed_.insert(plan_->end_marker.at(forced_tokens_));
  } else if (!tracker_.owed().empty()) {
    allow_start_of(tracker_.owed());
  } else if (!matcher_) {
    return;
  } else if (const auto openings = tracker_.openings(); !openings.empty()) {
    for (const std::string_view rest : openings) allow_start_of(rest);
  } else if (tracker_.phase() == Phase::reasoning) {
    allow_reasoning(mask);
  } else {
    if (!left_grammar_) allow_answer(mask);
    if (const auto token = next_of_start_marker()) allowed_.insert(*token);
  }
  allowed_.restrict(mask);
}

void OutputForm::accept(TokenId token) {
  const Phase before = tracker_.phase();
  const bool in_header = !tracker_.openings().empty();
  const bool spells_start = next_of_start_marker() == token;
  if (forces_end()) ++forced_tokens_;
  if (spells_start) ++start_tokens_;
  ++tokens_;
  tracker_.push(plan_->tokenizer->bytes(token));
  if (!matcher_ || before == Phase::reasoning || in_header) return;

  if (tracker_.phase() == Phase::reasoning) {
    matcher_->reset();
    left_grammar_ = false;
  } else if (spells_start) {
    left_grammar_ = left_grammar_ || !matcher_->accept(token);
  } else {
    follow_grammar(token);
  }
}

// Not where the model has ended the reasoning by itself, and only owes the rest of the marker.
bool OutputForm::forces_end() const {
  return tracker_.is_over_budget() && (forced_tokens_ > 0 || tracker_.owed().empty());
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
    if (!in_marker || std::cmp_less(tokens_, plan_->min_tokens)) allowed_.erase(stop);
  }
  if (plan_->barred_marker.size() == 1) allowed_.erase(plan_->barred_marker.front());
  if (!allowed_.meets(mask)) {
    for (const TokenId stop : plan_->stop_tokens) allowed_.insert(stop);
  }
  if (!tracker_.is_within_marker()) return;
  for (int id = 0; id < plan_->vocab_size; ++id) {
    if (tracker_.refuses(plan_->tokenizer->bytes(TokenId{id}))) allowed_.erase(TokenId{id});
  }
}

void OutputForm::allow_answer(std::span<const uint32_t> mask) {
  if (!ended_) matcher_->next_tokens(allowed_);
  std::vector<TokenId> stops_in_grammar;
  for (const TokenId stop : plan_->stop_tokens) {
    if (allowed_.has(stop)) stops_in_grammar.push_back(stop);
    allowed_.erase(stop);
  }
  const bool can_go_on = allowed_.meets(mask);
  if (matcher_->is_complete()) {
    if (can_go_on && std::cmp_less(tokens_, plan_->min_tokens)) return;
    for (const TokenId stop : plan_->stop_tokens) allowed_.insert(stop);
  } else if (!can_go_on) {
    for (const TokenId stop : stops_in_grammar) allowed_.insert(stop);
  }
}

void OutputForm::follow_grammar(TokenId token) {
  if (matcher_->is_complete() && std::ranges::count(plan_->stop_tokens, token) != 0) {
    ended_ = true;
  } else if (!matcher_->accept(token)) {
    throw Error("Token {} does not fit the grammar.", raw(token));
  }
}

std::optional<TokenId> OutputForm::next_of_start_marker() const {
  const bool on_the_way = tracker_.phase() == Phase::undecided && start_tokens_ == tokens_ &&
                          tokens_ < plan_->start_marker.size();
  return on_the_way ? std::optional(plan_->start_marker[tokens_]) : std::nullopt;
}

}  // namespace quire::serving
