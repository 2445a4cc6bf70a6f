#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/request.h"
#include "serving/request.h"
#include "serving/stop_strings.h"
#include "text/detokenizer.h"

namespace quire::serving {

// The beam search of one prompt. It knows no model: its caller scores each step.
//
// A step extends every live beam by each of its 2 × width likeliest tokens. An extension that stops
// is finished, and the `width` likeliest of the others live on. Results are ranked by their summed
// logprobs over length ^ length_penalty, where the length counts the prompt but not a stop token.
class BeamTree {
 public:
  // `plan` gives the prompt, the stop tokens and the most tokens. The tokenizer is needed only for
  // stop strings.
  BeamTree(const Request& request, engine::Request plan, const StopScanner& stops,
           const text::Tokenizer* tokenizer);

  static int candidates(int width) { return 2 * width; }

  size_t live_count() const { return live_.size(); }

  // The live beams, each with the prompt in front. There are none once the search is over.
  std::vector<std::vector<TokenId>> live() const;

  // `next` has an entry for each live beam, whose alternatives are that beam's likeliest tokens.
  void advance(std::span<const engine::ScoredToken> next);

  // Once the search is over: `width` whole results, the best first.
  std::vector<engine::Update> results() const;

 private:
  static constexpr int kRoot = -1;

  // Beams share the tokens that they have in common.
  struct Node {
    int parent;
    engine::ScoredToken scored;
  };

  struct Text {
    text::Detokenizer detokenizer;
    StopScanner stops;

    bool meets_stop(TokenId token);
  };

  struct Beam {
    int node = kRoot;
    double logprob = 0;
    std::optional<Text> text;  // Followed only if there are stop strings.
  };

  struct Extension {
    int beam;
    int rank;  // Among that beam's alternatives, from 0.
    double logprob;
  };

  struct Finished {
    int node;
    double cost;
    engine::Finish finish;
  };

  std::vector<Extension> extensions(std::span<const engine::ScoredToken> next) const;
  int add_node(const Extension& extension, std::span<const TokenLogprob> alternatives);
  double cost(double logprob, int output_tokens) const;
  bool would_place(double cost) const;
  void place(const Finished& result);
  bool can_improve() const;

  engine::Request plan_;
  size_t width_;
  double length_penalty_;
  size_t reported_alternatives_;

  int steps_ = 0;
  std::vector<Node> nodes_;
  std::vector<Beam> live_;          // The likeliest first.
  std::vector<Finished> finished_;  // The best `width_`, in order.
};

}  // namespace quire::serving
