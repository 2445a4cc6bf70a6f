#pragma once

#include <span>

#include "backends/cpu/forward.h"

namespace quire::cpu {

// A program's encoder, bound to memory.
class Encoder {
 public:
  // Takes no memory yet. The processor must outlive this.
  Encoder(const Program& encoder, const MediaLimits& limits, Processor& processor);

  Weights& weights() { return forward_.weights(); }
  const Weights& weights() const { return forward_.weights(); }
  size_t buffer_bytes() const {
    return forward_.buffer_bytes() + forward_.cache().page_bytes() * encoder_pages(limits_);
  }

  void run(std::span<const Encoding> encodings, Features& features);

 private:
  MediaLimits limits_;
  Forward forward_;
  Rows rows_;
};

}  // namespace quire::cpu
