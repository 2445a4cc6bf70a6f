#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/constraint.h"
#include "serving/reasoning_tracker.h"
#include "text/grammar/grammar.h"

namespace quire::serving {

// Holds an output to its form: reasoning within a budget, then an answer that follows a grammar.
// It yields to other constraints where it can, so it must see the mask after them.
class OutputForm final : public engine::Constraint {
 public:
  // What all the choices of a request share.
  struct Plan {
    const text::Tokenizer* tokenizer;
    int vocab_size;
    std::shared_ptr<const text::grammar::Grammar> grammar;  // Null leaves the answer free.

    std::optional<ReasoningMarkers> reasoning;
    std::vector<TokenId> start_marker;
    std::vector<TokenId> end_marker;
    OtherMarkers other_markers;
    std::vector<TokenId> barred_marker;

    // With a grammar, these come only when it is complete, and after `min_tokens` if it allows.
    std::vector<TokenId> stop_tokens;
    int min_tokens = 0;
  };

  explicit OutputForm(std::shared_ptr<const Plan> plan);

  void restrict(std::span<uint32_t> mask) override;
  void accept(TokenId token) override;
  void mark() override;
  void rewind() override;

 private:
  // All that a token changes, apart from the matcher.
  struct Progress {
    ReasoningTracker tracker;
    size_t tokens = 0;
    size_t start_tokens = 0;  // How many of the first tokens are those of the start marker.
    size_t forced_tokens = 0;
    bool left_grammar = false;  // To spell the start marker.
    bool ended = false;         // An EOS came, and was ignored.
  };

  bool forces_end() const;
  void allow_start_of(std::string_view text);
  void allow_reasoning(std::span<const uint32_t> mask);
  void allow_answer(std::span<const uint32_t> mask);
  void follow_grammar(TokenId token);
  std::optional<TokenId> next_of_start_marker() const;

  std::shared_ptr<const Plan> plan_;
  std::optional<text::grammar::Matcher> matcher_;
  text::grammar::TokenSet allowed_;
  Progress now_;
  Progress marked_;
};

}  // namespace quire::serving
