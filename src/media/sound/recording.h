#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <soxr.h>

namespace quire::media {

// Takes what a decoder gives, holds it to the limit, and keeps it as one channel at the new rate.
class Recording {
 public:
  Recording(int rate, double max_seconds) : rate_(rate), max_seconds_(max_seconds) {}

  // `frames` is what the header claims, or 0.
  void start(int rate, int channels, int64_t frames);
  // Room for whole frames, for the decoder to fill.
  std::span<float> block() { return block_; }
  // Takes so many frames from the block.
  void add(int64_t frames);
  std::vector<float> finish();

 private:
  void resample(const float* input, size_t count);

  int rate_;
  double max_seconds_;
  int source_rate_ = 0;
  int channels_ = 0;
  int64_t frames_ = 0;
  std::unique_ptr<soxr, void (*)(soxr*)> resampler_{nullptr, nullptr};
  std::vector<float> block_;
  std::vector<float> samples_;
};

}  // namespace quire::media
