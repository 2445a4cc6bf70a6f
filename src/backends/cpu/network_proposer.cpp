// Drafts from a program's Drafter.

#include <algorithm>

#include "backends/cpu/proposer.h"
#include "backends/cpu/sampler.h"

namespace quire::cpu {
namespace {

class NetworkProposer final : public Proposer {
 public:
  NetworkProposer(Forward& forward, Rows& rows, Processor& processor)
      : drafter_(*forward.program().drafter),
        choices_(forward.program().draft_choices()),
        forward_(forward),
        rows_(rows),
        processor_(processor) {}

  void propose(std::span<const Span> spans) override {
    for (DraftPass& pass : plan_passes(drafter_, spans)) {
      const Matrix& logits = forward_.run_drafter(lay_out(pass));
      processor_.pool.for_each(static_cast<int>(pass.picks.size()), [&](int output, int) {
        const DraftPass::Pick& pick = pass.picks[output];
        Row& row = rows_.at(spans[pick.span].row);
        const TokenId best = first_best(processor_.kernels, logits[output].first(choices_));
        row.tokens[row.last + ++row.proposed] =
            drafter_.vocabulary.empty() ? best : drafter_.vocabulary[raw(best)];
        if (!drafter_.head || !pick.carried) return;
        std::ranges::copy(forward_.value(drafter_.head->carried)[output],
                          forward_.value(drafter_.head->features)[*pick.carried].begin());
      });
    }
  }

 private:
  Batch lay_out(DraftPass& pass) {
    if (!pass.has_rejected) {
      for (Span& span : pass.spans) span.position -= rows_.at(span.row).rejected;
      return rows_.lay_out(pass.spans);
    }
    Batch batch = rows_.lay_out(pass.spans);
    for (Batch::Output& output : batch.outputs) output.token -= output.row->rejected;
    return batch;
  }

  const Drafter& drafter_;
  int choices_;
  Forward& forward_;
  Rows& rows_;
  Processor& processor_;
};

}  // namespace

std::unique_ptr<Proposer> make_network_proposer(Forward& forward, Rows& rows,
                                                Processor& processor) {
  return std::make_unique<NetworkProposer>(forward, rows, processor);
}

}  // namespace quire::cpu
