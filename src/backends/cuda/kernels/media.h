#pragma once

// The ops of encoders, and those that read their features.

#include "backends/cuda/kernels/rowwise.h"
#include "program/ops.h"

namespace quire::cuda {

// An EncoderPass on the device. The rows of `inputs` have no padding.
struct PassArrays {
  std::byte* inputs = nullptr;
  Patch* patches = nullptr;
  int32_t* sources = nullptr;
  int32_t* targets = nullptr;
};

// It opens a forward pass, as `embed` does.
void read_inputs(const Queue& queue, Extent extent, const PassArrays& pass, const op::Input& op,
                 void* out);
// `leader` may be null.
void embed_grid(const Queue& queue, Extent extent, const PassArrays& pass, const op::EmbedGrid& op,
                const void* table, const void* leader, void* out);
void unfold(const Queue& queue, Extent extent, const State& state, const void* in, void* out);
void merge(const Queue& queue, Extent extent, const PassArrays& pass, const op::Merge& op,
           const void* in, void* out);

// Where features are kept. With no heads, each is a row. Otherwise each layer has a cache.
struct FeatureMemory {
  void* data = nullptr;
  int width = 0;
  int heads = 0;
  int head_dim = 0;
  int page_size = 0;
  int64_t layer_elements = 0;
};

// If `wide`, `in` is in fp32.
void keep_features(const Queue& queue, int count, const PassArrays& pass, const void* in, bool wide,
                   const FeatureMemory& memory);
void splice(const Queue& queue, Extent extent, const State& state, const op::Splice& op,
            const FeatureMemory& memory, const void* in, void* out);

}  // namespace quire::cuda
