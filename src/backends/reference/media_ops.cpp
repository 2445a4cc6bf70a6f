// The ops of encoders, and those that read their features.

#include <cstring>

#include "backends/reference/forward.h"
#include "program/grid_taps.h"

namespace quire::reference {

void Forward::encode(const std::vector<Encoding>& encodings) {
  const EncoderPass& pass = encoder_->pass_ = plan_encoding(encodings, media_);
  std::vector<Row> rows(encodings.size(), {std::vector<TokenId>(media_.step.context)});
  for (const PageGrant& grant : pass.step.grants)
    rows[raw(grant.row)].pages[{0, grant.index}] = grant.page;
  const Matrix& features = encoder_->run(pass.step, rows);
  for (size_t i = 0; i < features.size(); ++i) features_[pass.targets[i]] = features[i];
}

Matrix Forward::run(const op::Splice& op) const {
  Matrix out = value(op.in);
  for (size_t t = 0; t < out.size(); ++t) {
    if (tokens_[t].mark.feature == TokenMark::kNoFeature) continue;
    const Vector& feature = features_.at(tokens_[t].mark.feature);
    for (size_t i = 0; i < out[t].size(); ++i)
      out[t][i] = (op.adds ? out[t][i] : 0) + feature.at(op.first + i);
  }
  return out;
}

Matrix Forward::run(const op::CrossAttention& op) const {
  const size_t width = program_[op.in].width;
  const size_t size = width / op.heads;
  Matrix out(tokens_.size());
  for (size_t t = 0; t < out.size(); ++t) {
    for (size_t first = 0; first < width; first += size) {
      std::vector<std::span<const float>> keys;
      std::vector<std::span<const float>> values;
      for (int i = 0; i < op.features; ++i) {
        const std::span feature = features_.at(media_.row_of({&tokens_[t].span->source, 1}, i));
        keys.push_back(feature.subspan(2 * width * op.layer + first, size));
        values.push_back(feature.subspan(2 * width * op.layer + width + first, size));
      }
      const std::span query = std::span(value(op.in)[t]).subspan(first, size);
      append(out[t], attend({.scale = op.scale}, query, keys, values, std::nullopt));
    }
  }
  return out;
}

Matrix Forward::run(const op::Input& op) const {
  const size_t width = program_[op.out].width;
  Matrix out(tokens_.size(), Vector(width));
  for (size_t t = 0; t < out.size(); ++t) {
    if (pass_.patches[t].y == Patch::kLeader) continue;
    if (!op.pixels) std::memcpy(out[t].data(), pass_.inputs[t], width * sizeof(float));
    for (size_t i = 0; op.pixels && i < width; ++i) {
      const size_t colour = 3 * i / width;
      out[t][i] = (static_cast<float>(pass_.inputs[t][i]) - op.pixels->mean.at(colour)) /
                  op.pixels->deviation.at(colour);
    }
  }
  return out;
}

Matrix Forward::run(const op::EmbedGrid& op) const {
  Matrix out;
  for (const Patch& patch : pass_.patches) {
    Vector& y = out.emplace_back(program_[op.out].width);
    if (op.leader && patch.y == Patch::kLeader) y = layers_.weight(*op.leader).front();
    for (const auto [row, weight] : grid_taps(op, patch)) {
      for (size_t i = 0; i < y.size(); ++i) y[i] += weight * layers_.weight(op.table).at(row)[i];
    }
  }
  return out;
}

Matrix Forward::run(const op::Unfold& op) const {
  const Matrix& in = value(op.in);
  const size_t channels = program_[op.in].width / 2;
  Matrix out(in.size());
  for (size_t t = 0; t < in.size(); ++t) {
    for (size_t i = 0; i < channels; ++i) {
      const float before = tokens_[t].position > 0 ? in[t - 1][channels + i] : 0;
      out[t].insert(out[t].end(), {before, in[t][i], in[t][channels + i]});
    }
  }
  return out;
}

Matrix Forward::run(const op::Merge& op) const {
  Matrix out;
  for (const int source : pass_.sources) {
    Vector& y = out.emplace_back(program_[op.out].width);
    for (int row = 0; row < op.count; ++row) {
      const Vector& x = value(op.in).at(source + row);
      for (size_t i = 0; i < x.size(); ++i)
        op.averages ? y[i] += x[i] / static_cast<float>(op.count) : y[row * x.size() + i] = x[i];
    }
  }
  return out;
}

}  // namespace quire::reference
