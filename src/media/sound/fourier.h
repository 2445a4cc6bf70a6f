#pragma once

#include <complex>
#include <span>
#include <vector>

namespace quire::media {

// One number from each of several signals, which are transformed side by side.
constexpr int kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

// The power spectra of real signals of an even length. It is fast if that has only small factors.
class PowerSpectrum {
 public:
  explicit PowerSpectrum(int length);

  // Gives length / 2 + 1 bins, which last until the next call.
  std::span<const Lanes> of(std::span<const Lanes> signals);

 private:
  struct Complex {
    Lanes real;
    Lanes imaginary;
  };

  void transform();
  void merge(int length, int radix);

  int half_;
  std::vector<std::complex<float>> roots_;  // Of unity, clockwise, as many as the length.
  std::vector<Complex> values_;
  std::vector<Complex> spare_;
  std::vector<Lanes> power_;
};

}  // namespace quire::media
