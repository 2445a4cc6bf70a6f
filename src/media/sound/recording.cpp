#include "media/sound/recording.h"

#include <array>
#include <cmath>
#include <mutex>

#include "base/error.h"
#include "media/faults.h"

namespace quire::media {
namespace {

constexpr int kBlockSamples = 1 << 15;
constexpr int kMaxRate = 10'000'000;  // soxr takes seconds to come down from far higher ones.
// Silence packs into almost nothing, so the work is bounded too: by 8 channels at 192 kHz for the
// longest time that is allowed.
constexpr double kMaxSamplesPerSecond = 8 * 192000;
constexpr float kLoudest = 1e12f;  // Full scale is 1. Beyond this a spectrum could overflow.

soxr* new_resampler(int from, int to) {
  static std::mutex mutex;  // soxr sets up shared tables without a lock.
  const std::lock_guard lock(mutex);
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  const soxr_runtime_spec_t one_thread = soxr_runtime_spec(1);
  soxr* resampler = soxr_create(from, to, 1, nullptr, nullptr, &quality, &one_thread);
  if (resampler == nullptr) throw Error("it cannot be resampled from {} to {} Hz", from, to);
  return resampler;
}

}  // namespace

void Recording::start(int rate, int channels, int64_t frames) {
  if (rate <= 0 || rate > kMaxRate || channels <= 0 || channels > kBlockSamples)
    throw Error("it claims {} channels at {} Hz", channels, rate);
  check_duration(static_cast<double>(frames) / rate, max_seconds_);
  source_rate_ = rate;
  channels_ = channels;
  block_.resize(kBlockSamples - kBlockSamples % channels);
  if (rate != rate_) resampler_ = {new_resampler(rate, rate_), soxr_delete};
}

void Recording::add(int64_t frames) {
  frames_ += frames;
  if (static_cast<double>(frames_) / source_rate_ > max_seconds_)
    throw Error("it lasts longer than the limit of {:.6g} s", max_seconds_);
  if (static_cast<double>(frames_) * channels_ > max_seconds_ * kMaxSamplesPerSecond)
    throw Error("it is too long for {} channels at {} Hz", channels_, source_rate_);

  for (int64_t i = 0; i < frames; ++i) {
    float sum = 0;
    for (int channel = 0; channel < channels_; ++channel) sum += block_[i * channels_ + channel];
    block_[i] = sum / static_cast<float>(channels_);
    if (std::isnan(sum) || std::abs(block_[i]) > kLoudest)
      throw Error("it has a sample that is huge, infinite or not a number");
  }
  if (resampler_) {
    resample(block_.data(), frames);
  } else {
    samples_.insert(samples_.end(), block_.begin(), block_.begin() + frames);
  }
}

std::vector<float> Recording::finish() {
  if (resampler_ && frames_ > 0) resample(nullptr, 0);
  if (samples_.empty()) throw Error("the recording is empty");
  return std::move(samples_);
}

// No input at all flushes the resampler.
void Recording::resample(const float* input, size_t count) {
  std::array<float, 4096> output;
  for (size_t made = 0, used = 0; count > 0 || input == nullptr; input += used, count -= used) {
    if (soxr_process(resampler_.get(), input, count, &used, output.data(), output.size(), &made))
      throw Error("it cannot be resampled from {} to {} Hz", source_rate_, rate_);
    samples_.insert(samples_.end(), output.begin(), output.begin() + made);
    if (input == nullptr && made == 0) break;
  }
}

}  // namespace quire::media
