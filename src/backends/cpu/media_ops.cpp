// The ops of encoders, and those that read their features.

#include <algorithm>
#include <cstring>

#include "backends/cpu/forward.h"
#include "program/grid_taps.h"

namespace quire::cpu {

void Forward::run(const op::Splice& op, const Batch& batch) {
  fill_rows(op.out, batch, [&](int row, std::span<float> out) {
    const std::span<const float> in = values_[op.in][row];
    const int feature = batch.tokens[row].mark.feature;
    const float* own =
        feature == TokenMark::kNoFeature ? in.data() : &features_.row(feature)[op.first];
    if (op.adds && own != in.data()) return kernels_.blend(in, 1, own, 1, out.data());
    std::copy_n(own, out.size(), out.begin());
  });
}

void Forward::run(const op::CrossAttention& op, const Batch& batch) {
  attention_.run({.qkv = values_[op.in],
                  .heads = op.heads,
                  .cache = &features_.cache(),
                  .layer = CacheId{op.layer},
                  .spec = features_.heads(),
                  .scale = op.scale,
                  .out = values_[op.out],
                  .stores = false,
                  .causal = false,
                  .in_windows = true},
                 features_.across(batch, op.features));
}

void Forward::run(const op::Input& op, const Batch& batch) {
  fill_rows(op.out, batch, [&](int row, std::span<float> out) {
    const std::byte* in = batch.pass->inputs[row];
    if (batch.pass->patches[row].y == Patch::kLeader) {
      std::ranges::fill(out, 0);
    } else if (!op.pixels) {
      std::memcpy(out.data(), in, out.size_bytes());
    } else {
      const size_t count = out.size() / 3;
      for (size_t colour = 0; colour < 3; ++colour) {
        const float mean = op.pixels->mean[colour];
        const float deviation = op.pixels->deviation[colour];
        for (size_t i = colour * count; i < (colour + 1) * count; ++i)
          out[i] = (static_cast<float>(in[i]) - mean) / deviation;
      }
    }
  });
}

void Forward::run(const op::EmbedGrid& op, const Batch& batch) {
  fill_rows(op.out, batch, [&](int row, std::span<float> out) {
    thread_local std::vector<float> term;
    term.resize(out.size());
    const Patch& patch = batch.pass->patches[row];
    std::ranges::fill(out, 0);
    if (op.leader && patch.y == Patch::kLeader)
      std::copy_n(weights_.floats(op.leader), out.size(), out.begin());
    for (const auto [index, weight] : grid_taps(op, patch)) {
      if (weight == 0) continue;
      weights_.read_row(op.table, index, term);
      kernels_.blend(out, 1, term.data(), weight, out.data());
    }
  });
}

void Forward::run(const op::Unfold& op, const Batch& batch) {
  const Matrix& in = values_[op.in];
  const size_t channels = in.width / 2;
  fill_rows(op.out, batch, [&](int row, std::span<float> out) {
    const float* before = batch.tokens[row].position > 0 ? &in[row - 1][channels] : nullptr;
    for (size_t i = 0; i < channels; ++i) {
      out[3 * i] = before != nullptr ? before[i] : 0;
      out[3 * i + 1] = in[row][i];
      out[3 * i + 2] = in[row][channels + i];
    }
  });
}

void Forward::run(const op::Merge& op, const Batch& batch) {
  const Matrix& in = values_[op.in];
  fill_rows(op.out, batch, [&](int row, std::span<float> out) {
    const int first = batch.pass->sources[row];
    for (int i = 0; i < op.count; ++i) {
      if (op.averages && i > 0) {
        kernels_.blend(out, 1, in[first + i].data(), 1, out.data());
      } else {
        std::ranges::copy(in[first + i], &out[size_t{1} * i * in.width]);
      }
    }
    if (op.averages) kernels_.scale(out, 1 / static_cast<float>(op.count), out.data());
  });
}

}  // namespace quire::cpu
