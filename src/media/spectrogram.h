#pragma once

#include <span>
#include <vector>

namespace quire::media {

struct MelSettings {
  int rate = 16000;
  int window = 400;
  int hop = 160;
  int bands = 80;
};

// Whisper's features of just these samples, with no padding: [samples / hop][bands].
std::vector<float> log_mel(std::span<const float> samples, const MelSettings& settings);

}  // namespace quire::media
