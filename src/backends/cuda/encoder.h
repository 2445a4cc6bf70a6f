#pragma once

#include <array>
#include <span>

#include "backends/cuda/forward.h"
#include "backends/cuda/staging.h"

namespace quire::cuda {

// A program's encoder, bound to device memory. Its shapes vary too much for graphs.
class Encoder {
 public:
  Encoder(const Program& encoder, const WeightSource& source, const CompileOptions& options,
          const Queue& queue);

  // `slot` is that of the step, whose last user has been collected.
  void launch(std::span<const Encoding> encodings, const Features& features, size_t slot);

 private:
  struct Slot {
    Staging staging;
    PinnedMemory memory;
    size_t capacity = 0;
  };

  MediaLimits limits_;
  Queue queue_;
  Forward forward_;
  std::array<Slot, kMaxStepsInFlight> slots_;
};

}  // namespace quire::cuda
