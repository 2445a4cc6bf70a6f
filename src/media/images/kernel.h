#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "media/resize.h"

namespace quire::media {

// How much each old position on an axis counts for each new one, rounded as PyTorch rounds it.
class Kernel {
 public:
  Kernel(int old_length, int new_length, Filter filter);

  // The old position that the first weight belongs to.
  int first(int position) const { return firsts_[position]; }
  std::span<const int16_t> weights(int position) const {
    return {weights_.data() + starts_[position], weights_.data() + starts_[position + 1]};
  }
  int fraction_bits() const { return fraction_bits_; }

 private:
  std::vector<int> firsts_;
  std::vector<size_t> starts_{0};
  std::vector<int16_t> weights_;
  int fraction_bits_ = 22;
};

}  // namespace quire::media
