#include "media/sound/fourier.h"

#include <numbers>

namespace quire::media {

PowerSpectrum::PowerSpectrum(int length)
    : half_(length / 2), roots_(length), values_(half_), spare_(half_), power_(half_ + 1) {
  for (int i = 0; i < length; ++i) roots_[i] = std::polar(1.0, -2 * std::numbers::pi * i / length);
}

// Even samples are taken as real parts and odd ones as imaginary parts, and told apart afterwards
// by the symmetry of their spectra.
std::span<const Lanes> PowerSpectrum::of(std::span<const Lanes> signals) {
  for (int i = 0; i < half_; ++i) values_[i] = {signals[2 * i], signals[2 * i + 1]};
  transform();
  for (int k = 0; k <= half_; ++k) {
    const Complex& a = values_[k == half_ ? 0 : k];
    const Complex& b = values_[k == 0 ? 0 : half_ - k];
    const Complex even{a.real + b.real, a.imaginary - b.imaginary};
    const Complex odd{a.imaginary + b.imaginary, b.real - a.real};
    const std::complex<float> root = roots_[k];
    const Lanes real = even.real + (odd.real * root.real() - odd.imaginary * root.imag());
    const Lanes imaginary = even.imaginary + (odd.real * root.imag() + odd.imaginary * root.real());
    power_[k] = 0.25f * (real * real + imaginary * imaginary);
  }
  return power_;
}

// Stockham's algorithm, with a stage for each prime factor.
void PowerSpectrum::transform() {
  for (int length = 1, radix = 2; length < half_; length *= radix) {
    while (half_ / length % radix != 0) ++radix;
    merge(length, radix);
    values_.swap(spare_);
  }
}

// Turns interleaved transforms of this length into fewer that are `radix` times as long.
void PowerSpectrum::merge(int length, int radix) {
  const int count = half_ / length / radix;
  for (int k = 0; k < length * radix; ++k) {
    const Complex* in = &values_[k % length * radix * count];
    const int step = 2 * k * count;
    for (int i = 0; i < count; ++i) {
      Complex sum = in[i];
      for (int part = 1, angle = step; part < radix; ++part, angle += step) {
        if (angle >= 2 * half_) angle -= 2 * half_;
        const std::complex<float> root = roots_[angle];
        const Complex& term = in[part * count + i];
        sum.real += term.real * root.real() - term.imaginary * root.imag();
        sum.imaginary += term.real * root.imag() + term.imaginary * root.real();
      }
      spare_[k * count + i] = sum;
    }
  }
}

}  // namespace quire::media
