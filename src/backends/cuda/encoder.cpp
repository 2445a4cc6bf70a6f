#include "backends/cuda/encoder.h"

#include <algorithm>
#include <bit>

#include "program/encoder_pass.h"

namespace quire::cuda {

Encoder::Encoder(const Program& encoder, const WeightSource& source, const CompileOptions& options,
                 const Queue& queue)
    : limits_(options.media),
      queue_(queue),
      forward_(encoder, source,
               {.dtype = options.dtype,
                .limits = limits_.step,
                .batch_invariant = options.batch_invariant},
               queue) {
  forward_.allocate_cache(encoder_pages(limits_));
}

void Encoder::launch(std::span<const Encoding> encodings, const Features& features, size_t slot) {
  const EncoderPass pass = plan_encoding(encodings, limits_);
  const PassArrays& arrays = forward_.pass();
  std::vector<std::pair<void*, std::span<const std::byte>>> copies{
      {arrays.patches, std::as_bytes(std::span(pass.patches))},
      {arrays.sources, std::as_bytes(std::span(pass.sources))},
      {arrays.targets, std::as_bytes(std::span(pass.targets))}};
  std::byte* next_input = arrays.inputs;
  for (const Encoding& encoding : encodings) {
    copies.emplace_back(next_input, encoding.item->inputs);
    next_input += encoding.item->inputs.size();
  }

  auto& [staging, memory, capacity] = slots_.at(slot);
  size_t needed = 0;
  for (const auto& [to, bytes] : copies) needed += bytes.size();
  if (needed > capacity) {
    memory = allocate_pinned(std::bit_ceil(needed));
    capacity = std::bit_ceil(needed);
  }
  std::byte* pinned = memory.get();
  for (const auto& [to, bytes] : copies) {
    std::ranges::copy(bytes, pinned);
    check(cudaMemcpyAsync(to, pinned, bytes.size(), cudaMemcpyHostToDevice, queue_.stream),
          "copying an encoder's inputs");
    pinned += bytes.size();
  }

  const std::vector<Sampling> unused(encodings.size());
  staging.put(pass.step, plan_batch(pass.step, unused, forward_.division()), {}, 0, 0);
  begin_step(queue_, staging.staged(), forward_.state());
  Shape shape = staging.batch().shape();
  shape.outputs = static_cast<int>(pass.sources.size());
  forward_.run(shape);
  forward_.keep_result(shape.outputs, features);
}

}  // namespace quire::cuda
