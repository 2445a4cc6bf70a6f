#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/forward.h"
#include "backends/cuda/staging.h"

namespace quire::cuda {

// Guesses the tokens after a row's last, with no word from the host.
class Proposer {
 public:
  virtual ~Proposer() = default;

  // Once the cache is allocated.
  virtual void record_graphs() {}

  // What is to be staged with the step.
  virtual std::vector<Batch> plan(const Step& /*step*/, const Batch& /*batch*/) const { return {}; }

  // After the launch that settles the step's drafts.
  virtual void launch(const Staging& staging) = 0;
};

// Null without speculation. `forward` must outlive the result.
std::unique_ptr<Proposer> make_proposer(const Queue& queue, Forward& forward,
                                        const CompileOptions& options);

}  // namespace quire::cuda
