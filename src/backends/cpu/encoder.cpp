#include "backends/cpu/encoder.h"

namespace quire::cpu {

Encoder::Encoder(const Program& encoder, const MediaLimits& limits, Processor& processor)
    : limits_(limits),
      forward_(encoder, {processor.kernels.dtype, limits.step}, processor),
      rows_(limits.step, forward_.cache().layout()) {
  forward_.cache().allocate(encoder_pages(limits));
}

void Encoder::run(std::span<const Encoding> encodings, Features& features) {
  const EncoderPass pass = plan_encoding(encodings, limits_);
  Batch batch = rows_.lay_out(rows_.begin(pass.step), pass.step);
  batch.pass = &pass;
  batch.output_adapters.resize(pass.sources.size(), Span::kNoAdapter);
  features.put(forward_.run(batch, {}), pass.targets);
}

}  // namespace quire::cpu
