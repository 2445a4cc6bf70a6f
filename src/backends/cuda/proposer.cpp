#include "backends/cuda/proposer.h"

#include "backends/cuda/graphs.h"
#include "backends/cuda/kernels/drafts.h"

namespace quire::cuda {
namespace {

class LookupProposer final : public Proposer {
 public:
  LookupProposer(const Queue& queue, const State& state, const Lookup& lookup)
      : queue_(queue), state_(state), lookup_(lookup) {
    constexpr std::string_view kPurpose = "the corpus of suffix decoding";
    const int capacity = lookup.corpus_tokens;
    corpus_ = {
        arena_.allocate<TokenId>(capacity, kPurpose),
        arena_.allocate<uint64_t>(size_t{Corpus::kWays} * Corpus::buckets(capacity), kPurpose),
        capacity};
  }

  void launch(const Staging& staging) override {
    corpus_.end += std::ssize(staging.answers());
    if (!staging.answers().empty()) extend_corpus(queue_, corpus_, staging.answers());
    const Batch& batch = staging.batch();
    if (batch.proposals > 0)
      look_up_drafts(queue_, lookup_, corpus_, state_, static_cast<int>(batch.rounds.size()));
  }

 private:
  Queue queue_;
  const State& state_;
  Lookup lookup_;
  Arena arena_;
  Corpus corpus_;
};

// Each pass takes the State over, as a step does.
class NetworkProposer final : public Proposer {
 public:
  NetworkProposer(const Queue& queue, Forward& forward, const CompileOptions& options)
      : queue_(queue),
        forward_(forward),
        drafter_(*forward.program().drafter),
        limits_(options.limits),
        division_(forward.division()),
        has_graphs_(options.graphs),
        graphs_(queue.stream, [this](const Shape& shape) { forward_.run_drafter(shape); }) {
    division_.adapter_slots = 0;
  }

  void record_graphs() override {
    for (const bool has_drafts : {false, true}) {
      for (const Shape& shape : decoding_shapes(limits_, division_, has_drafts)) {
        if (shape.tokens <= limits_.doubtful()) graphs_.record(shape);
      }
    }
  }

  std::vector<Batch> plan(const Step& step, const Batch& batch) const override {
    std::vector<Batch> passes;
    for (const DraftPass& pass : plan_passes(drafter_, step.spans)) {
      passes.push_back(plan_pass(pass, batch, division_));
      if (has_graphs_) passes.back().pad_for_graph(limits_, division_);
    }
    return passes;
  }

  void launch(const Staging& staging) override {
    const Batch& step = staging.batch();
    for (size_t i = 0; i < staging.passes().size(); ++i) {
      const Batch& pass = staging.passes()[i];
      begin_step(queue_, staging.staged_pass(i), forward_.state());
      if (step.has_drafts || step.follows)
        settle_positions(queue_, staging.staged_pass(i), forward_.state(), i == 0 && drafter_.head);
      pass.has_graph ? graphs_.launch(pass.shape()) : forward_.run_drafter(pass.shape());
    }
  }

 private:
  Queue queue_;
  Forward& forward_;
  const Drafter& drafter_;
  StepLimits limits_;
  Division division_;
  bool has_graphs_;
  Graphs graphs_;
};

}  // namespace

std::unique_ptr<Proposer> make_proposer(const Queue& queue, Forward& forward,
                                        const CompileOptions& options) {
  if (const std::optional<Lookup>& lookup = options.speculation.lookup)
    return std::make_unique<LookupProposer>(queue, forward.state(), *lookup);
  if (!forward.program().drafter) return nullptr;
  return std::make_unique<NetworkProposer>(queue, forward, options);
}

}  // namespace quire::cuda
