#include "media/spectrogram.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "base/error.h"
#include "media/sound/fourier.h"

namespace quire::media {
namespace {

constexpr double kTopHertz = 8000;
constexpr float kLeastPower = 1e-10f;
constexpr float kRange = 1e-8f;  // Of the power that is kept, below the greatest.

// Slaney's scale is linear up to 1000 Hz, which is 15 mels, and logarithmic above.
double to_hertz(double mels) {
  return mels < 15 ? mels * 200 / 3 : 1000 * std::pow(6.4, (mels - 15) / 27);
}

struct Band {
  int first = 0;  // The bin of the first weight.
  std::vector<float> weights;
};

// Triangles of equal area.
std::vector<Band> mel_bands(const MelSettings& settings) {
  const double top = 15 + 27 * std::log(kTopHertz / 1000) / std::log(6.4);
  const double spacing = top / (settings.bands + 1);
  const double bin_hertz = static_cast<double>(settings.rate) / settings.window;
  std::vector<Band> bands(settings.bands);
  for (int i = 0; i < settings.bands; ++i) {
    const double low = to_hertz(i * spacing);
    const double peak = to_hertz((i + 1) * spacing);
    const double high = to_hertz((i + 2) * spacing);
    bands[i].first = static_cast<int>(low / bin_hertz) + 1;
    for (int bin = bands[i].first; bin <= settings.window / 2 && bin * bin_hertz < high; ++bin) {
      const double hertz = bin * bin_hertz;
      const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      bands[i].weights.push_back(static_cast<float>(height * 2 / (high - low)));
    }
  }
  return bands;
}

std::vector<float> hann_window(int length) {
  std::vector<float> window(length);
  for (int i = 0; i < length; ++i)
    window[i] = static_cast<float>(0.5 - 0.5 * std::cos(2 * std::numbers::pi * i / length));
  return window;
}

// Samples from `start` on, reflected at both ends. `spare` gives their number, and may hold them.
std::span<const float> reflected(std::span<const float> samples, int64_t start,
                                 std::span<float> spare) {
  const int64_t count = std::ssize(samples);
  if (start >= 0 && start + std::ssize(spare) <= count) return samples.subspan(start, spare.size());
  const int64_t period = std::max<int64_t>(2 * (count - 1), 1);
  for (float& sample : spare) {
    const int64_t phase = std::abs(start++) % period;
    sample = samples[std::min(phase, period - phase)];
  }
  return spare;
}

std::vector<float> band_powers(std::span<const float> samples, const MelSettings& settings) {
  const std::vector<Band> bands = mel_bands(settings);
  const std::vector<float> window = hann_window(settings.window);
  const int64_t frames = std::ssize(samples) / settings.hop;
  std::vector<float> powers(frames * settings.bands);
  PowerSpectrum spectrum(settings.window);
  std::vector<float> spare(settings.window + (kLanes - 1) * settings.hop);
  std::vector<Lanes> signals(settings.window);
  for (int64_t frame = 0; frame < frames; frame += kLanes) {
    const auto part = reflected(samples, frame * settings.hop - settings.window / 2, spare);
    if (std::ranges::all_of(part, [](float sample) { return sample == 0; })) continue;
    for (int i = 0; i < settings.window; ++i) {
      Lanes values{};
      for (int lane = 0; lane < kLanes; ++lane) values[lane] = part[lane * settings.hop + i];
      signals[i] = values * window[i];
    }
    const std::span<const Lanes> bins = spectrum.of(signals);
    for (int band = 0; band < settings.bands; ++band) {
      Lanes sum{};
      int bin = bands[band].first;
      for (const float weight : bands[band].weights) sum += weight * bins[bin++];
      for (int lane = 0; lane < kLanes && frame + lane < frames; ++lane)
        powers[(frame + lane) * settings.bands + band] = sum[lane];
    }
  }
  return powers;
}

float feature(float power) {
  return std::log(power) * (std::numbers::log10e_v<float> / 4) + 1;  // log10 is slower.
}

}  // namespace

std::vector<float> log_mel(std::span<const float> samples, const MelSettings& settings) {
  if (std::min({settings.rate, settings.window, settings.hop, settings.bands}) <= 0 ||
      settings.window % 2 != 0) {
    throw Error("the settings of the spectrogram must be positive, and its window even");
  }
  std::vector<float> values = band_powers(samples, settings);
  float least = kLeastPower;
  for (const float power : values) least = std::max(least, power * kRange);
  const float floor = feature(least);
  for (float& value : values) value = value > least ? feature(value) : floor;
  return values;
}

}  // namespace quire::media
